import pytest

from trimtab.errors import InputError
from trimtab.io.tables.spec import CommonSpec, Strict, read_spec


class Knob(Strict):
    max_change: float
    values: tuple[float, ...] = ()


class Spec(CommonSpec):
    unit: str
    knobs: dict[str, Knob]


GOOD = 'unit = "Zelle Süd"\n[knobs.tilt]\nmax_change = 2\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_spec_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "spec.toml").write_bytes(GOOD.replace("\n", "\r\n").encode(encoding))
    spec, folder = read_spec(tmp_path / "spec.toml", Spec)
    assert (spec.unit, spec.knobs["tilt"].max_change, folder) == ("Zelle Süd", 2, tmp_path)
    assert read_spec(spec.model_dump(), Spec)[0] == read_spec(spec, Spec)[0] == spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('timzone = "UTC"\n' + GOOD, "unknown key 'timzone'. Did you mean 'timezone'"),
        (GOOD + "max_chnage = 1", "knobs.tilt: unknown key 'max_chnage'. Did you mean 'max_change'"),
        (GOOD + "zzz = 1", "The keys here are 'max_change', 'values'"),
        (GOOD.replace("max_change = 2", ""), "'knobs.tilt.max_change' is missing"),
        (GOOD.replace("2", "nan"), "knobs.tilt.max_change: .*finite"),
        (GOOD + 'values = [1, "x"]', r"knobs.tilt.values \(item 2\): .*number.*'x'"),
        ('unit = "a"\nknobs = 3', r"should be a table, \[knobs\]"),
        ('timezone = "Europe/Londn"\n' + GOOD, "Did you mean 'Europe/London'"),
        ('encoding = "zip"\n' + GOOD, "not an encoding"),
        ("unit = “a”", "not valid TOML.*line 1"),
        ('\nunit =\u00a0"a"', r"Line 2 has an invisible U\+00A0"),
        ("unit = " + "[" * 5000, "not valid TOML"),
        ("", "'unit' is missing"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_bad_spec(tmp_path, text, message):
    (tmp_path / "spec.toml").write_text(text, "utf-8")
    with pytest.raises(InputError, match=rf"spec\.toml: .*{message}"):
        read_spec(tmp_path / "spec.toml", Spec)

"""What `init` finds in a log is what the spec that it drafts reads."""

import tomllib

from trimtab import tune
from trimtab.tune.data.gather import gather
from trimtab.tune.spec.schema import load_spec


def test_a_drafted_spec_keeps_the_encoding_and_a_time_in_two_columns(cli, tmp_path):
    rows = [
        f"{cell};2026-03-0{day};{hour};{day + 1};{hour},5" for cell in "甲乙" for day in (1, 2) for hour in range(1, 25)
    ]
    (log := tmp_path / "log.csv").write_bytes("\n".join(["cell;date;hour;tilt;下行速率", *rows, ""]).encode("gbk"))
    command = ["tune", "init", log, "--reward", "下行速率", "--goal", "max", "--out", tmp_path / "spec.toml"]
    assert 'encoding = "gbk"' in cli(*command).err
    assert "Found 2 units and 96 rows" in cli(*command, "--encoding", "gbk").out
    gathered = gather(log, load_spec(tmp_path / "spec.toml"))
    assert (sorted(gathered.units), gathered.period, gathered.start % 86_400) == (["乙", "甲"], 3600, 0)


def test_a_drafted_spec_fixes_the_names_of_cells_whose_ids_repeat(tmp_path):
    for site in "AB":
        (tmp_path / f"{site}.xml").write_text(
            f'<measCollecFile><fileHeader dnPrefix="MeContext={site}"/><measData><measInfo><measTypes>a</measTypes>'
            '<granPeriod duration="PT900S" endTime="2026-03-02T10:15Z"/><measValue measObjLdn="Cell=1">'
            "<measResults>1</measResults></measValue></measInfo></measData></measCollecFile>"
        )
    assert tomllib.loads(tune.draft_spec(tmp_path / "*.xml").text)["xml_unit"] == "{MeContext}-{Cell}"

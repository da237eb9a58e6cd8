"""Fixtures for every package's tests."""

import gc
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# JAX reads this when it is first imported.
os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
gc.set_threshold(50_000, 50, 100)  # as the command does

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory, worker_id):
    """Workers, and the commands that they start, compile each function once between them."""
    import jax

    base = tmp_path_factory.getbasetemp()
    folder = str((base if worker_id == "master" else base.parent) / "compiled")
    for key, value in {"jax_compilation_cache_dir": folder, "jax_persistent_cache_min_compile_time_secs": 0}.items():
        jax.config.update(key, value)
        os.environ[key.upper()] = str(value)


@pytest.fixture(scope="session")
def data():
    """The folder of real data."""
    if not os.environ.get("TRIMTAB_DATA"):
        pytest.skip("TRIMTAB_DATA does not name the folder of real data")
    return Path(os.environ["TRIMTAB_DATA"]).resolve()


@pytest.fixture
def run_page(tmp_path):
    """Run a page's shell and Python examples in turn, in an empty folder, and return what they print."""

    def run(page, skip=0):
        blocks = re.findall(r"^```(sh|python)\n(.*?)^```", (Path(__file__).parents[1] / page).read_text(), re.S | re.M)
        script = "\n".join(code if kind == "sh" else f"python - <<'PY'\n{code}PY" for kind, code in blocks[skip:])
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(
            ["bash", "-e", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def few_members(monkeypatch):
    """A small log gets a third of its networks."""
    from trimtab.tune.models.blend import network_training

    monkeypatch.setattr(network_training, "_MEMBERS_IF_SMALL", network_training.FOLDS)


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run the command line in this process: `cli("tune", "run", path)` has `.status`, `.out` and `.err`."""
    from trimtab.cli.app import run

    def call(*arguments):
        capsys.readouterr()
        return Outcome(run([str(each) for each in arguments]), *capsys.readouterr())

    return call


@pytest.fixture
def browser():
    """`browser(path)` gives a Playwright page once the report has drawn, and can save a `screenshot` or be a `phone`.

    The test fails on any console error, dialog or request.
    """
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    faults = []
    with sync_playwright() as playwright:
        instance = playwright.chromium.launch(executable_path=chromium)

        def open_page(path, screenshot=None, phone=False):
            address = Path(path).resolve().as_uri()
            viewport = {"width": 390, "height": 800} if phone else {"width": 1200, "height": 900}
            page = instance.new_page(viewport=viewport, has_touch=phone, is_mobile=phone, offline=True)
            page.set_default_timeout(120_000)
            page.on("console", lambda message: message.type == "error" and faults.append(message.text))
            page.on("pageerror", lambda error: faults.append(error.stack or str(error)))
            page.on("dialog", lambda dialog: (faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))
            page.on("request", lambda request: request.url != address and faults.append(f"request: {request.url}"))
            page.goto(address)
            assert not faults
            page.wait_for_selector("body[data-ready]", state="attached")
            if screenshot:
                page.screenshot(path=screenshot, full_page=True)
            assert not faults
            return page

        yield open_page
        instance.close()
    assert not faults

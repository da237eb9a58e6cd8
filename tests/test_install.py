"""The package as users get it. uv stands in for pip because it fills an environment in seconds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def call(*command, folder):
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def uv(*arguments, folder):
    call(sys.executable, "-m", "uv", "--quiet", *arguments, folder=folder)


def wheel(folder):
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT, folder=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


IMPORT_ALL = """
import importlib, pkgutil, trimtab
for module in pkgutil.walk_packages(trimtab.__path__, "trimtab."):
    if module.name != "trimtab.__main__":
        importlib.import_module(module.name)
print(trimtab.__file__)
"""
TUNE = "simulate fleet --units 40 --out fleet", "tune run fleet/log.csv --spec fleet/spec.toml --out plan"
TRACK = ("demo tariffs --out demo",)


@pytest.mark.parametrize(("package", "commands"), [(wheel, TUNE), pytest.param(git_url, TRACK, marks=pytest.mark.slow)])
def test_it_installs_into_a_clean_environment_and_writes_a_report(package, commands, tmp_path):
    uv("venv", "--python", sys.executable, "clean", folder=tmp_path)
    pins = ROOT / "constraints.txt"
    uv("pip", "install", "--python", "clean", "--constraint", pins, package(tmp_path), folder=tmp_path)
    programs = tmp_path / "clean" / "bin"

    place = call(programs / "python", "-c", IMPORT_ALL, folder=tmp_path)
    assert Path(place.strip()).is_relative_to(tmp_path)
    for command in commands:
        call(programs / "trimtab", *command.split(), folder=tmp_path)
    assert next(tmp_path.glob("*/report.html")).stat().st_size > 1_000_000

import os
import subprocess
import sys
from pathlib import Path

import pytest

from trimtab.errors import InputError
from trimtab.io.store.atomic import mark_as_input, new_file, new_folder


def write_run(folder, kind="plan", **files):
    with new_folder(folder, kind) as temporary:
        for name, text in files.items():
            (temporary / name).write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture(params=["plain", "with a folder of the user's", "the working folder"])
def out(request, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    if request.param == "the working folder":
        monkeypatch.chdir(tmp_path / "out")
        return Path()
    if request.param != "plain":
        (tmp_path / "out" / "mine").mkdir()
    return tmp_path / "out"


def test_a_run_replaces_the_last_and_leaves_the_users_files(out):
    write_run(out, plan="1", stale="1", edited="1", model="1")
    (out / "notes").write_text("mine")
    (out / "edited").write_text("mine")
    mark_as_input(out / "model")
    write_run(out, plan="2")
    assert contents(out) == {"plan": "2", "notes": "mine", "edited": "mine", "model": "1"}
    assert not list(out.resolve().parent.rglob(".trimtab-unfinished*"))


def test_a_model_that_was_kept_as_input_is_still_replaced_by_the_next_fit(out):
    write_run(out, plan="1", model="1")
    mark_as_input(out / "model")
    write_run(out, plan="2")
    write_run(out, plan="3", model="3")
    assert contents(out) == {"plan": "3", "model": "3"}


def test_what_would_destroy_something_is_refused(out):
    write_run(out, plan="1")
    (out / "spec").write_text("mine")
    with pytest.raises(InputError, match="spec: Trimtab did not write this file"):
        write_run(out, plan="2", spec="2")
    with pytest.raises(InputError, match="another command's output"):
        write_run(out, "evaluation", summary="2")
    with pytest.raises(InputError, match="this is a file"):
        write_run(out / "spec", plan="2")
    assert contents(out) == {"plan": "1", "spec": "mine"}


def test_a_manifest_cannot_reach_outside_its_folder(tmp_path):
    write_run(tmp_path / "out", plan="1")
    (tmp_path / "mine").write_text("1")
    manifest = tmp_path / "out" / ".trimtab.json"
    manifest.write_text(manifest.read_text().replace('"plan": [', '"../mine": ['))
    write_run(tmp_path / "out", other="2")
    assert (tmp_path / "mine").exists()


def test_a_new_file_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with new_file(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "link").is_symlink()
    assert ((tmp_path / "real").read_text(), (tmp_path / "real").stat().st_mode & 0o777) == ("new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with new_file(tmp_path / "pipe") as temporary:
        assert temporary.is_fifo()


def test_a_file_that_appears_meanwhile_is_not_overwritten(tmp_path):
    with pytest.raises(InputError, match="exists"), new_file(tmp_path / "state", overwrite=False) as temporary:
        temporary.write_text("second")
        (tmp_path / "state").write_text("first")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


@pytest.mark.parametrize(("trial", "least"), [("kills", 200), ("full_disk", 6)])
def test_the_old_or_the_new_is_whole(tmp_path, trial, least):
    script = Path(__file__).with_name("mishaps.py")
    done = subprocess.run([sys.executable, script, trial], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= least

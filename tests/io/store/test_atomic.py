import os
import subprocess
import sys
from pathlib import Path

import pytest

from trimtab.errors import InputError
from trimtab.io.store.atomic import FileKind, file_digest, new_file, new_folder

NOTE = FileKind("note", lambda path: path.read_text().startswith("note"))


def write_run(folder, kind="plan", sources=None, **files):
    with new_folder(folder, kind, sources) as temporary:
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
    write_run(out, sources={"model": file_digest(out / "model")}, plan="2")
    assert contents(out) == {"plan": "2", "notes": "mine", "edited": "mine", "model": "1"}
    assert not list(out.resolve().parent.rglob(".trimtab-unfinished*"))


def test_a_model_that_was_kept_as_input_is_still_replaced_by_the_next_fit(out):
    write_run(out, plan="1", model="1")
    write_run(out, sources={"model": file_digest(out / "model")}, plan="2")
    write_run(out, plan="3", model="3")
    assert contents(out) == {"plan": "3", "model": "3"}


def test_no_other_model_stays_beside_a_plan(out):
    write_run(out, plan="1", model="1")
    write_run(out, sources={"model": "another digest"}, plan="2")
    assert contents(out) == {"plan": "2"}
    (out / "model").write_text("put here by hand")
    with pytest.raises(InputError, match="model: the folder's last run did not write"):
        write_run(out, sources={"model": ""}, plan="3")
    assert contents(out) == {"plan": "2", "model": "put here by hand"}


@pytest.mark.parametrize("kind", ["trial", "plan"])
def test_a_trial_is_never_replaced(out, kind):
    write_run(out, "trial", arms="1")
    write_run(out, "trial", arms="1")
    with pytest.raises(InputError, match=r"holds another.*trial"):
        write_run(out, kind, arms="2")
    assert contents(out) == {"arms": "1"}


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_file_replaces_only_its_own_kind_or_an_empty_one(tmp_path, monkeypatch, hard_links):
    def write(text, replaces):
        with new_file(tmp_path / "file", replaces) as temporary:
            temporary.write_text(text)

    def no_link(*arguments):
        raise PermissionError

    if not hard_links:
        monkeypatch.setattr(os, "link", no_link)
    write("", None)
    write("note 1", None)
    with pytest.raises(InputError, match="exists and is not overwritten"):
        write("note 2", None)
    write("log", NOTE)
    with pytest.raises(InputError, match="not an earlier note"):
        write("note 3", NOTE)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["log"]


def test_what_would_destroy_something_is_refused(out):
    write_run(out, plan="1")
    (out / "spec").write_text("mine")
    with pytest.raises(InputError, match="spec: the folder's last run did not write this file"):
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
    (tmp_path / "real").write_text("note")
    (tmp_path / "link").symlink_to("real")
    with new_file(tmp_path / "link", NOTE) as temporary:
        temporary.write_text("new")
    assert (tmp_path / "link").is_symlink()
    assert ((tmp_path / "real").read_text(), (tmp_path / "real").stat().st_mode & 0o777) == ("new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with new_file(tmp_path / "pipe") as temporary:
        assert temporary.is_fifo()


def test_a_file_that_appears_meanwhile_is_not_overwritten(tmp_path):
    with pytest.raises(InputError, match="exists"), new_file(tmp_path / "state", None) as temporary:
        temporary.write_text("second")
        (tmp_path / "state").write_text("first")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


@pytest.mark.parametrize(("trial", "least"), [("kills", 200), ("full_disk", 6)])
def test_the_old_or_the_new_is_whole(tmp_path, trial, least):
    script = Path(__file__).with_name("mishaps.py")
    done = subprocess.run([sys.executable, script, trial], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= least

"""Writers that are killed at each step, or that run out of room. Prints how many mishaps it checked.

It runs as its own process, with no threads, so that each writer can be a cheap fork.
"""

import itertools
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

from trimtab.io.store import atomic

OUT = Path("out")
PLAN = atomic.FileKind("plan", lambda path: True)
RUNS = {"old": ["plan", "summary", "stale"], "new": ["plan", "summary", "report"]}


def text(run):
    return run * 2000


def write_file(run):
    with atomic.new_file(OUT / "plan", PLAN) as temporary, temporary.open("w") as file:
        file.write(text(run)[:3000])
        file.flush()
        file.write(text(run)[3000:])


def write_folder(run):
    with atomic.new_folder(OUT) as temporary:
        for name in RUNS[run]:
            (temporary / name).write_text(text(run))


def in_a_fork(prepare, write):
    if not (child := os.fork()):
        status = 1
        try:
            prepare()
            write("new")
            status = 0
        except OSError:
            status = 3
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def die_at(step):
    """Die at the `step`th line that the writer runs, counting a line again only for the file in the middle."""
    seen = set()

    def trace(frame, event, argument):
        if frame.f_code.co_filename not in (atomic.__file__, __file__):
            return None
        seen.add((frame.f_lineno, frame.f_locals.get("name") == "summary"))
        if len(seen) > step:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)


def start_over(write, users_file):
    for path in Path().iterdir():
        shutil.rmtree(path)
    write("old")
    (OUT / users_file).parent.mkdir(exist_ok=True)
    (OUT / users_file).write_text("mine")


def check(write, users_file):
    """The run that is there. With a folder of the user's inside, files move one by one and some may be absent."""
    assert (OUT / users_file).read_text() == "mine"
    found = {path.name: path.read_text() for path in OUT.glob("[!.]*") if path.name != users_file.split("/")[0]}
    for run, names in RUNS.items():
        whole = dict.fromkeys(names if write is write_folder else ["plan"], text(run))
        if found == whole or ("/" in users_file and found.items() <= whole.items()):
            return run
    raise AssertionError(f"mixed or broken: { {name: content[:3] for name, content in found.items()} }")


CASES = [(write_file, "notes"), (write_folder, "notes"), (write_folder, "mine/notes")]


def kills():
    count = 0
    for write, users_file in CASES:
        left = set()
        for step in itertools.count():
            start_over(write, users_file)
            status = in_a_fork(lambda step=step: die_at(step), write)
            if status == 0:
                break
            assert status == -signal.SIGKILL
            left.add(check(write, users_file))
            write("new")  # nothing that a kill leaves stands in the way of the next run
            assert check(write, users_file) == "new"
            count += 1
        assert left == {"old", "new"}
    return count


def full_disk():
    count = 0
    for (write, users_file), room in itertools.product(CASES, [0, 4000]):
        start_over(write, users_file)
        before = sorted(Path().rglob("*"))
        assert in_a_fork(lambda room=room: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)), write) == 3
        assert check(write, users_file) == "old"
        assert sorted(Path().rglob("*")) == before
        count += 1
    return count


if __name__ == "__main__":
    print({"kills": kills, "full_disk": full_disk}[sys.argv[1]]())

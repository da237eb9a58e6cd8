"""The `trimtab` command: its parts put together, and errors turned into exit codes."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import demo, rollout, simulate, supply, track, tune
from trimtab.cli.output import say, warn
from trimtab.errors import InputError
from trimtab.parallel import share_gpu

_OUTPUTS = ("--out", "--sent")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"trimtab {version('trimtab')}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Tune a fleet's settings from its logs, and steer electricity load with tariffs."""


app = typer.Typer(
    callback=_root,
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


rollout.register(tune.app)
supply.register(track.app)
app.add_typer(tune.app, name="tune", no_args_is_help=True)
app.add_typer(track.app, name="track", no_args_is_help=True)
simulate.register(app)
demo.register(app)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status: 0, 2 for bad input, 1 for anything else."""
    try:
        _refuse_output_over_input(arguments)
        app(list(arguments), prog_name="trimtab")
    except InputError as error:
        warn(f"Error: {error}")
        return 2
    except (OSError, MemoryError) as error:
        warn(f"Error: {str(error) or 'out of memory'}")
        return 1
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def main() -> None:
    # Imports make many objects and little garbage: looking through them would take a fifth of a short command.
    gc.set_threshold(50_000, 50, 100)
    atexit.register(gc.freeze)
    _cache_compiled_code()
    share_gpu()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))


def _cache_compiled_code() -> None:
    """Through the environment, which JAX reads if and when it is imported."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "trimtab" / "jax"
    try:
        cache = cache.expanduser()
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError, RuntimeError:  # a user with no home, or one that cannot be written to
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # A full disk or a kill can spoil an entry. That costs one compilation, and is no news for the user.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")


def _refuse_output_over_input(arguments: Sequence[str]) -> None:
    """No command reads the file that it writes, but for a tracker's state."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    files = {at: word for at, word in enumerate(words) if at > 1 and os.path.isfile(word)}  # noqa: PTH113 (long words)
    for at, out in files.items():
        if words[at - 1] in _OUTPUTS and sum(map(Path(out).samefile, files.values())) > 1:
            raise InputError(f"{out}: {words[at - 1]} names a file that this command also uses. Name another.")

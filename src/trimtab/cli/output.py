"""What commands print: results on standard output, everything else on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """Show `message` with a spinner while the block runs, on a terminal only. Call what it yields to change it."""
    if not sys.stderr.isatty():
        yield lambda message: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(message)) as status:
        yield lambda message: status.update(Text(message))


def say(text: str) -> None:
    """Print a result."""
    print(_printable(text))


def warn(text: str) -> None:
    """Print what is not a result."""
    print(_printable(text), file=sys.stderr)


def print_reading(left_out: Mapping[str, int], notes: Iterable[str] = ()) -> None:
    """Say which rows were left out, and what was noticed in the input."""
    for reason, rows in left_out.items():
        if rows:
            say(f"Left out {rows:,} {'row' if rows == 1 else 'rows'}: {reason}")
    for note in notes:
        say(f"Note: {note}")


def _printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(each if each.isprintable() or each in "\n\t" else repr(each)[1:-1] for each in text)

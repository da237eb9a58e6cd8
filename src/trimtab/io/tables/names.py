"""Names as people type them: another letter case, stray spaces, a slip of the finger."""

import difflib
import unicodedata
from collections.abc import Iterable

_ENCODINGS = ("gbk", "big5", "shift_jis", "euc_kr", "cp1250", "cp1251", "cp1253", "cp1254", "cp1256", "cp1257")


def fold(name: str) -> str:
    """The same for spellings that differ only in letter case, spacing or character width."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def squash(name: str) -> str:
    """Like `fold`, and the same for `prb_use` and `Prb Use`."""
    return fold(name).replace(" ", "").replace("_", "").replace("-", "")


def suggest(name: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known name, with a space before it, or nothing."""
    spellings = {fold(each): each for each in known}
    for encoding in () if name.isascii() else _ENCODINGS:
        garbled = name.encode(encoding, "replace").decode("cp1252", "replace")
        if garbled != name and "?" not in garbled and fold(garbled) in spellings:
            return f' The file seems to be in another encoding: set encoding = "{encoding}", or pass --encoding.'
    nearest = difflib.get_close_matches(fold(name)[:200], spellings, n=1)
    return f" Did you mean {quote(spellings[nearest[0]])}?" if nearest else ""


def quote(value: object) -> str:
    """A value for a message: cut short, with control characters spelled out."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def listing(values: Iterable[object], most: int = 12) -> str:
    """Values for a message, with a count for those past `most`."""
    every = list(values)
    shown = ", ".join(map(quote, every[:most]))
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"

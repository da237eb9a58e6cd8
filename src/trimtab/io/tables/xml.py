"""XML from strangers: bounded in size and depth, with no entity or outside reference ever resolved."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from trimtab.errors import InputError
from trimtab.io.tables.files import unpack
from trimtab.io.tables.limits import MAX_XML_DEPTH


def is_xml(path: str | os.PathLike[str]) -> bool:
    """Whether the name says XML, packed or not."""
    return ".xml" in [suffix.lower() for suffix in Path(path).suffixes[-2:]]


def iter_events(path: str | os.PathLike[str], namespaces: bool = False) -> Iterator[tuple[str, Element]]:
    """("start", element) and ("end", element) through a file that may be gzip or zip.

    Tags lose their namespace, unless `namespaces` is set. An element's text and children are whole at its end.
    Call `clear` on it then to keep memory flat.
    """
    for name, data in unpack(Path(path)):
        depth = 0
        for event, element in _parse(name, data):
            if event == "start":
                element.tag = element.tag if namespaces else element.tag.rpartition("}")[2]
                depth += 1
                if depth > MAX_XML_DEPTH:
                    raise InputError(f"{name}: elements nest more than {MAX_XML_DEPTH} deep. Is this the right file?")
            else:
                depth -= 1
            yield event, element


def _parse(name: str, data: bytes) -> Iterator[tuple[str, Element]]:
    try:
        yield from iterparse(io.BytesIO(data), events=("start", "end"))
    except DefusedXmlException:
        raise InputError(f"{name}: it declares XML entities, which are never resolved. Export it without.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{name}: this is not well-formed XML ({error}). Export it again.") from None

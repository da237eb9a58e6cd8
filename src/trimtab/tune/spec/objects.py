"""Distinguished names, such as `SubNetwork=North,ManagedElement={site},EUtranCellFDD={cell}`."""

import re
from collections.abc import Mapping

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
XML_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")

Name = tuple[tuple[str, str], ...]  # the class and id of each object from the root down


def split_name(text: str) -> Name:
    """A part with no class is a managed element, as equipment often writes its own name."""
    parts = [part.partition("=") for part in text.split(",")]
    return tuple(
        (left.strip(), right.strip()) if equals else ("ManagedElement", left.strip()) for left, equals, right in parts
    )


def fill(template: str, columns: Mapping[str, str]) -> Name:
    """The name for one unit. A comma in an id stays in that id, unless a placeholder stands alone for whole parts."""
    name: list[tuple[str, str]] = []
    for part in template.split(","):
        kind, equals, rest = part.partition("=")
        filled = PLACEHOLDER.sub(lambda found: columns[found[1]], rest if equals else kind).strip()
        name += [(kind.strip(), filled)] if equals else split_name(filled)
    return tuple(name)


def check_template(template: str) -> str:
    for part in template.split(","):
        kind, equals, rest = part.partition("=")
        if not (XML_NAME.fullmatch(kind.strip()) and rest.strip() if equals else PLACEHOLDER.fullmatch(kind.strip())):
            raise ValueError(f"{part!r} is not Class=id; write it as ManagedElement={{site}},EUtranCellFDD={{cell}}")
    return template


def check_attribute(attribute: str) -> str:
    if not all(XML_NAME.fullmatch(part) for part in attribute.split(".")):
        raise ValueError(f"{attribute!r} cannot name an attribute; use letters, digits, _ and -, with . for a member")
    return attribute

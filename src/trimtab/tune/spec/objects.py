"""Where units live in the network, in the three ways that vendors name an object.

- 3GPP: `SubNetwork=North,ManagedElement={site},ENBFunction=1,EUtranCellFDD={cell}`
- Nokia: `PLMN-PLMN/MRBTS-{site}/LNBTS-{site}/LNCEL-{cell}`
- Huawei, as the start of a command: `MOD CELLRESEL:LOCALCELLID={cell}`
"""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from trimtab.io.tables.spec import Strict

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
XML_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
COMMAND = re.compile(r"\s*(MOD|SET) +([A-Za-z0-9_]+) *:(.*)", re.DOTALL)
PATH = re.compile(r"[A-Z][A-Z0-9_]*-[^/=,]+(/[A-Z][A-Z0-9_]*-[^/=,]+)+")

Name = tuple[tuple[str, str], ...]  # the class and id of each object from the root down
Format = Literal["3gpp", "3gpp-32.615", "ericsson", "raml", "mml"]


def split_name(text: str) -> Name:
    """A part with no class is a managed element, as equipment often writes its own name."""
    parts = [part.partition("=") for part in text.split(",")]
    return tuple(
        (left.strip(), right.strip()) if equals else ("ManagedElement", left.strip()) for left, equals, right in parts
    )


def split_path(text: str) -> Name:
    return tuple(
        (kind.strip(), identity.strip()) for kind, _, identity in (part.partition("-") for part in text.split("/"))
    )


def show_name(name: Name) -> str:
    return ",".join(f"{kind}={identity}" for kind, identity in name)


def format_of(template: str) -> Format:
    """The format whose way of naming objects `template` has."""
    bare = PLACEHOLDER.sub("", template)
    return "mml" if COMMAND.fullmatch(template) else "raml" if "=" not in bare and re.search("[-/]", bare) else "3gpp"


def fill(template: str, columns: Mapping[str, str]) -> Name:
    """One unit's name. A separator in an id stays in it, unless a placeholder stands alone for whole parts."""
    name: list[tuple[str, str]] = []
    for kind, identity in _parts(template):
        filled = PLACEHOLDER.sub(lambda found: columns[found[1]], identity).strip()
        if kind:
            name.append((kind, filled))
        else:
            name += (
                split_path(filled) if PATH.fullmatch(filled) or format_of(template) == "raml" else split_name(filled)
            )
    return tuple(name)


def check_template(template: str) -> str:
    for kind, identity in _parts(template):
        if not (XML_NAME.fullmatch(kind) and identity if kind else PLACEHOLDER.fullmatch(identity)):
            raise ValueError(
                f"{template!r} has a part that is not Class=id; write it as ManagedElement={{site}},ENBFunction=1,"
                "EUtranCellFDD={cell}, as MRBTS-{site}/LNBTS-{site}/LNCEL-{cell}, or as MOD CELL:LOCALCELLID={cell}"
            )
    return template


def check_attribute(attribute: str) -> str:
    if not all(XML_NAME.fullmatch(part) for part in attribute.split(".")):
        raise ValueError(f"{attribute!r} cannot name an attribute; use letters, digits, _ and -, with . for a member")
    return attribute


def _parts(template: str) -> list[tuple[str, str]]:
    """The class and id of each part. The class is empty where the part has none."""
    if command := COMMAND.fullmatch(template):
        return [(command[1], command[2]), *(_parts(command[3]) if command[3].strip() else [])]
    between, within = "/-" if format_of(template) == "raml" else ",="
    parts = [part.strip() for part in template.split(between)]
    pairs = [("", part) if PLACEHOLDER.fullmatch(part) else part.partition(within)[::2] for part in parts]
    return [(kind.strip(), identity.strip()) for kind, identity in pairs]


class ExportSpec(Strict):
    """The `[export]` table."""

    object: Annotated[str, AfterValidator(check_template)] | None = None
    format: Format | None = None  # by default, that of the objects' names
    version: str | None = None  # of the file's format; in RAML, of the objects
    element: str | None = None  # in MML, the network element that runs a command
    namespaces: dict[str, str] = Field(default_factory=dict)  # by schema, such as genericNrm
    namespace: str | None = None  # of every standard class that is not a generic one
    vendor_namespace: str | None = None
    vendor_format: str | None = None
    dn_prefix: str | None = None
    whole_objects: bool = False

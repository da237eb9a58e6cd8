"""The objects of counter files, and which unit each belongs to."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from trimtab.tune.spec.objects import PATH, PLACEHOLDER, Name, split_name, split_path

_HUAWEI = re.compile(r"([^=,]*)/([^:=/]+):(.*)")  # SITE/Cell:Local Cell ID=1, Cell Name=SITE_1
_HUAWEI_CELL = re.compile(r"[a-z]*cell", re.IGNORECASE)
_HUAWEI_NAME = re.compile(r"(nr )?(du )?cell name|label", re.IGNORECASE)
_NETWORK = {"dc", "subnetwork", "irpagent"}
_ELEMENT = {"mecontext", "managedelement"}


@dataclass(frozen=True)
class MeasuredObject:
    prefix: str  # the file's dnPrefix
    element: str  # the localDn of the managed element
    local: str  # measObjLdn

    @cached_property
    def dn(self) -> str:
        named = self.element and split_name(self.element)[-1][1] in dict(split_name(self.local)).values()
        whole = not self.element or named or PATH.fullmatch(self.local) or _HUAWEI.fullmatch(self.local)
        return (self.local if whole or not self.local else f"{self.element},{self.local}") or self.element

    @cached_property
    def parts(self) -> Name:
        """From the prefix down. The last has the object's class and its own id."""
        above = [part for text in (self.prefix, self.element) if text for part in split_name(text)]
        if huawei := _HUAWEI.fullmatch(self.local):
            keys = split_name(huawei[3])
            names = [value for key, value in keys if _HUAWEI_NAME.fullmatch(key) and _HUAWEI_CELL.fullmatch(huawei[2])]
            return (*above, ("ManagedElement", huawei[1]), *keys, (huawei[2], names[-1] if names else huawei[3]))
        if PATH.fullmatch(self.local):  # Nokia's ids are numbers within a parent, so the whole path is the name
            *parents, (kind, _) = split_path(self.local)
            return (*above, *parents, (kind, self.local))
        return (*above, *(split_name(self.local) if self.local or not above else ()))

    @cached_property
    def ids(self) -> dict[str, str]:
        """What a template may name."""
        return {
            "ManagedElement": "",
            **dict(self.parts),
            "dn": self.dn,
            "dnPrefix": self.prefix,
            "id": self.parts[-1][1],
        }

    @cached_property
    def own_keys(self) -> set[str]:
        """A template is about this object only if it names one of these."""
        huawei = _HUAWEI.fullmatch(self.local)
        return {self.parts[-1][0], "dn", "id", *(dict(split_name(huawei[3])) if huawei else ())}

    @cached_property
    def site(self) -> frozenset[str]:
        """Tells one managed element from another. A named one stays the same when it moves to another subnetwork."""
        own = {
            each for kind, each in self.parts if kind.lower() in _ELEMENT and (kind, each) != ("ManagedElement", "1")
        }
        network = {each for kind, each in self.parts if kind.lower() in _NETWORK}
        return frozenset(own | network if all(map(str.isdigit, own)) else own)

    @cached_property
    def identity(self) -> tuple[frozenset[str], frozenset[tuple[str, str]]]:
        """The same for two ways of writing one name."""
        parts = self.parts[-1:] if _HUAWEI.fullmatch(self.local) else self.parts  # its keys vary with the counters
        network = (part for part in self.parts if part[0].lower() in _NETWORK)
        return self.site, frozenset([*network, *(part for part in parts if part[0].lower() not in _ELEMENT)])

    def unit(self, template: str) -> str | None:
        """None for an object that `template` is not about."""
        used = set(PLACEHOLDER.findall(template))
        if used <= self.ids.keys() and used & self.own_keys:
            return PLACEHOLDER.sub(lambda found: self.ids[found[1]], template)
        return None


def unique_template(objects: Collection[MeasuredObject], last: str) -> str:
    """`{last}`, after as few of the ancestors' ids as give each object that it is about a name of its own."""
    template = f"{{{last}}}"
    objects = [each for each in objects if each.unit(template) is not None]

    def clashes(template: str) -> int:
        """Objects of two classes may share a name on one site, as NRCellCU and NRCellDU do."""
        by_class = {(each.unit(template), each.parts[-1][0], each.identity) for each in objects}
        by_site = {(each.unit(template), each.site) for each in objects}
        return len(by_class) - len({each[:2] for each in by_class}) + len(by_site) - len({each[0] for each in by_site})

    left = clashes(template)
    if not left:
        return template
    shared = set.intersection(*(set(each.ids) for each in objects)) - {last, "id"}
    ancestors = [kind for kind, _ in min(objects, key=lambda each: each.dn).parts[:-1]]
    chosen: list[str] = []
    for kind in dict.fromkeys(["MeContext", "ManagedElement", *reversed(ancestors), "dnPrefix", "dn"]):
        longer = "-".join(f"{{{each}}}" for each in (*chosen, kind, last))
        if left and kind in shared and (fewer := clashes(longer)) < left:
            template, left = longer, fewer
            chosen.append(kind)
    return template

"""Changes as a script of Huawei's MML commands, such as `MOD CELLRESEL:LOCALCELLID=1,QHYST=DB4_Q_HYST;{Site 7}`."""

import re

from trimtab.errors import InputError
from trimtab.io.tables.names import quote
from trimtab.tune.data.vendors.updates import Updates
from trimtab.tune.spec.objects import Name

_WORD = re.compile(r"[A-Za-z0-9_.+-]+")
_SWITCHES = re.compile(r"\w+-[01](&\w+-[01])+", re.ASCII)
# MML has no escapes that we know of, so what could end a text or a command, or begin a comment, is refused.
_SYNTAX = re.compile(r'["\\;{}]|//|/\*|\*/')


def write_updates(updates: Updates) -> bytes:
    """A command for each object. Attributes `a.b` are the bits of switch `a`."""
    return "".join(_command(name, values) + "\r\n" for name, values in updates.items()).encode()


def _command(name: Name, values: dict[str, str]) -> str:
    element = ""
    if name[0][0] == "NE":
        if _SYNTAX.search(name[0][1]) or "," in name[0][1]:  # a comma would name a second element
            raise _unsafe(name[0][1])
        element, name = f"{{{name[0][1]}}}", name[1:]
    (verb, kind), *keys = name
    parameters = {key: _key(identity) for key, identity in keys}
    for attribute, value in values.items():
        switch, _, bit = attribute.partition(".")
        if switch in dict(keys):
            raise InputError(f"{quote(switch)} names the object of {verb} {kind}, so it cannot be a knob's attribute.")
        if not bit:
            parameters[switch] = value if _WORD.fullmatch(value) or _SWITCHES.fullmatch(value) else _quoted(value)
        elif value in ("0", "1"):
            parameters[switch] = "&".join(filter(None, [parameters.get(switch), f"{bit}-{value}"]))
        else:
            raise InputError(
                f"The switch {quote(attribute)} would be set to {quote(value)}. Give it the values 0 and 1."
            )
    return f"{verb} {kind}:{','.join(f'{key}={value}' for key, value in parameters.items())};{element}"


def _key(identity: str) -> str:
    """Quoted if the template has quotes, or the text needs them."""
    if len(identity) > 1 and identity[0] == identity[-1] == '"':
        return _quoted(identity[1:-1])
    return identity if _WORD.fullmatch(identity) else _quoted(identity)


def _quoted(text: str) -> str:
    if _SYNTAX.search(text):
        raise _unsafe(text)
    return f'"{text}"'


def _unsafe(text: str) -> InputError:
    return InputError(f"{quote(text)} cannot be written in MML, which would take a part of it for syntax. Rename it.")

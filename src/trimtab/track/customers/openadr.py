"""Price events of OpenADR 3.1, as the bodies that a server takes at POST /events."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from trimtab.errors import InputError
from trimtab.io.tables.names import quote

LONGEST_TARGET = 128


def check_names(program: str, currency: str | None) -> None:
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", program):
        raise InputError(f"The program id {quote(program)} may have only letters, digits, _ and -, 1 to 128 of them.")
    if currency is not None and not re.fullmatch(r"[A-Z]{3}", currency):
        raise InputError(f"The currency {quote(currency)} is not a code of three capitals, such as GBP.")


def price_intervals(starts: Sequence[int], period: int, prices: Sequence[float]) -> list[dict[str, Any]]:
    """One interval for each run of adjoining periods at one price. `starts` are seconds since 1970."""
    runs: list[tuple[int, int, float]] = []
    for start, price in zip(starts, prices, strict=True):
        if runs and runs[-1][1:] == (start, price):
            start, end = runs.pop()[0], start + period
        else:
            end = start + period
        runs.append((start, end, price))
    return [
        {
            "id": number,
            "intervalPeriod": {
                "start": f"{datetime.fromtimestamp(start, UTC):%Y-%m-%dT%H:%M:%SZ}",
                "duration": f"PT{(end - start) // 60}M" if (end - start) % 60 == 0 else f"PT{end - start}S",
            },
            "payloads": [{"type": "PRICE", "values": [price]}],
        }
        for number, (start, end, price) in enumerate(runs)
    ]


def price_event(
    program: str, number: int, targets: list[str], intervals: list[dict[str, Any]], currency: str | None
) -> dict[str, Any]:
    descriptor = {"objectType": "EVENT_PAYLOAD_DESCRIPTOR", "payloadType": "PRICE", "units": "KWH"}
    return {
        "programID": program,
        "eventName": f"prices from {intervals[0]['intervalPeriod']['start']}, part {number}",
        "targets": targets,
        "payloadDescriptors": [descriptor | ({"currency": currency} if currency else {})],
        "intervalPeriod": intervals[0]["intervalPeriod"],
        "intervals": intervals,
    }

"""Price events of OpenADR 3.1, as the bodies that a server takes at POST /events."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from trimtab.errors import InputError
from trimtab.io.tables.names import quote

LONGEST_TARGET = 128
NAME = "[a-zA-Z0-9_-]"
LOWEST_PRIORITY = 1_000_000  # a smaller number outranks a larger, and 0 is left for the operator's emergencies
# ISO 4217's currencies in use, without funds and metals.
CURRENCIES = """
AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF CLP CNY
COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HTG HUF IDR ILS INR
IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR
MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR SBD SCR SDG SEK SGD
SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD UYU UZS VED VES VND VUV WST XAF XCD
XCG XOF XPF YER ZAR ZMW ZWG
"""


def check_names(program: str, currency: str | None) -> None:
    if not re.fullmatch(NAME + "{1,128}", program):
        raise InputError(f"The program id {quote(program)} may have only letters, digits, _ and -, 1 to 128 of them.")
    if currency is not None and currency not in CURRENCIES.split():
        raise InputError(f"The currency {quote(currency)} is not a code of ISO 4217, such as GBP.")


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


def ranked(event: dict[str, Any], revision: int) -> dict[str, Any]:
    """Where two events overlap, a client follows the one with the smaller `priority`."""
    name = f"{event['eventName']}, export {revision}"
    return event | {"eventName": name, "priority": max(LOWEST_PRIORITY - revision, 1)}

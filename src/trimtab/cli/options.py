"""Options that commands of both jobs share."""

from enum import StrEnum
from typing import Annotated

import typer


class Preset(StrEnum):
    default = "default"
    paper = "paper"


Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The same input and seed give the same output.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Send the work to this Dask scheduler, such as tcp://host:8786.")
]

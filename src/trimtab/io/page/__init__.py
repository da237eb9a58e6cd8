"""Reports: one HTML file that opens offline."""

from trimtab.io.page.blocks import COLOURS, Block, Chart, DataTable, Facts, Heading, Map, Text, Verdict
from trimtab.io.page.write import page_kind, write_page

__all__ = [
    "COLOURS",
    "Block",
    "Chart",
    "DataTable",
    "Facts",
    "Heading",
    "Map",
    "Text",
    "Verdict",
    "page_kind",
    "write_page",
]

"""The most that input may hold. Each is far above real use, and docs/files.md lists them."""

MAX_SPEC_BYTES = 20_000_000
MAX_FILES = 100_000
MAX_COLUMNS = 5_000
MAX_TITLE_LINES = 100
MAX_UNPACKED_BYTES = 4_000_000_000
MAX_UNPACKED_RATIO = 200  # counter exports pack about 10 to 40 times
ALWAYS_UNPACKED_BYTES = 100_000_000  # the ratio does not apply below this
MAX_ARCHIVE_DEPTH = 3
MAX_SHEET_CELLS = 50_000_000
MAX_XML_DEPTH = 64
MAX_SPAN_YEARS = 30

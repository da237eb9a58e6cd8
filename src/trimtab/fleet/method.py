"""The spec's `[method]` table: every setting of the learning methods."""

from trimtab.tables.spec import Strict


class Method(Strict):
    """Settings of the methods. Each has a default."""

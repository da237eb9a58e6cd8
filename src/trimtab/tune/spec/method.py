"""The spec's `[method]` table: every setting of the learning methods."""

from typing import Literal

from pydantic import Field, FiniteFloat, field_validator

from trimtab.io.tables.spec import Strict

Part = Literal[
    "contrasts",
    "days",
    "context",
    "own_response",
    "pairs",
    "neighbours",
    "mediation",
    "network",
    "steady_counters",
    "rule",
    "support",
    "guards",
]


class Method(Strict):
    """Settings of the methods. Each has a default, and a preset reads only its own."""

    # Either replaces that part of the method.
    model: Literal["blend", "ensemble"] | None = None
    optimiser: Literal["coordinate", "gradient"] | None = None

    # The default preset.
    families: tuple[Literal["additive", "network"], ...] = ("additive", "network")
    caution: FiniteFloat = Field(1.0, ge=0)
    min_gain: FiniteFloat = Field(0.005, ge=0)
    false_alarm: FiniteFloat = Field(0.05, gt=0, le=1)
    reach: FiniteFloat = Field(1.0, gt=0)
    without: tuple[Part, ...] = ()

    # The paper's reward ensemble. `tune evaluate` builds its judge from the same keys.
    members: int = Field(5, ge=2, le=64)
    width: int = Field(50, ge=2, le=512)
    history: int = Field(4, ge=0, le=168)
    log_reward: bool = True
    augment: bool = True
    matches: int = Field(10, ge=1, le=100)
    recall: FiniteFloat = Field(0.97, gt=0, le=1)
    train_steps: int = Field(2000, ge=1, le=10_000_000)
    learning_rate: FiniteFloat = Field(0.01, gt=0, le=1)
    held_out: int = Field(10_000, ge=1)
    max_rows: int = Field(1_000_000, ge=100)

    # The paper's policy.
    truncation: FiniteFloat = Field(10.0, ge=1)

    # The paper's search.
    search: Literal["hybrid", "random", "policy"] = "hybrid"
    beta: FiniteFloat = Field(1.0, ge=0)
    starts: int = Field(10, ge=1, le=200)
    ascent_steps: int = Field(200, ge=1, le=100_000)
    race: bool = True
    moments: int = Field(4, ge=1, le=168)

    @field_validator("families")
    @classmethod
    def _has_additive(cls, families: tuple[str, ...]) -> tuple[str, ...]:
        if "additive" not in families:
            raise ValueError("the additive model weighs the other families, so list 'additive' too")
        return families


# These are read when a plan is made, so `recommend --spec` may change them.
SEARCH_KEYS = frozenset({"caution", "min_gain", "reach", "search", "beta", "starts", "ascent_steps", "race", "moments"})

"""A second opinion on a model's plan."""

import os
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any

import numpy as np

from trimtab.io.store.atomic import new_folder, write_json
from trimtab.parallel import side_by_side
from trimtab.tune.data.log import Log, Rows
from trimtab.tune.evaluation.off_policy import ValueEstimate
from trimtab.tune.evaluation.second_ensemble import second_opinion, within_units
from trimtab.tune.models.dataset import Dataset
from trimtab.tune.models.ensemble import sample
from trimtab.tune.models.ensemble.model import Ensemble
from trimtab.tune.models.ensemble.study import Study
from trimtab.tune.plan import figure, guardrail_figures, interval_figures

if TYPE_CHECKING:
    from trimtab.tune.model import Model

_SAME_BLIND_SPOTS = (
    "The second ensemble learns from the same log, and leaves out what units do to their neighbours. It shows a gain "
    "that came from one fit's noise, but its interval covers only its members' disagreement. "
    "Only a trial measures the gain."
)
_SEEN = (
    "The plan draws on the held-out rows, and only the second ensemble does not, so estimates from them may "
    "flatter the plan."
)


@dataclass(frozen=True)
class Evaluation:
    summary: dict[str, Any]

    def write(self, folder: str | os.PathLike[str]) -> None:
        with new_folder(folder, "evaluation") as staged:
            write_json(self.summary, staged / "summary.json")

    def __str__(self) -> str:
        summary, held_out = self.summary, self.summary["held_out"]

        def gain(of: dict[str, Any]) -> str:
            return f"{of['gain']:+.1%} ({of['gain_low']:+.1%} to {of['gain_high']:+.1%})"

        lines = [
            f"The model promises {gain(summary['promised'])}. A second ensemble predicts {gain(summary)}.",
            f"Mean {summary['reward']} on {held_out['rows_in_estimates']:,} held-out rows ({held_out['which']}):",
        ]
        for name, found in summary["estimates"].items():
            if found["withheld"]:
                text = f"withheld: {found['withheld']}"
            else:
                text = "{value:.4g} ({value_low:.4g} to {value_high:.4g}), {effective_samples:,.0f} effective samples"
                text = text.format(**found)
            lines.append(f"  {name:16} {text}")
        return "\n".join(lines)


def _held_out(model: "Model", log: Log, rows: Rows) -> tuple[np.ndarray, str, bool]:
    """The rows to hold out, the same in words, and whether the model learned from them."""
    most = model.spec.method.held_out
    later = rows.time >= model.span[1]
    if later.any():
        block = sample.blocks(rows)
        lots = np.random.default_rng(model.seed).random(block[-1] + 1)[block]
        # The judge needs rows to learn from, too.
        room = min(most, len(rows) // 2)
        chosen = later if later.sum() <= room else later & (lots < np.partition(lots[later], room)[room])
        if chosen.any():
            # The default preset adapts each unit's response to the log that it is asked about.
            adapts = not isinstance(model.pipeline.model, Ensemble)
            return chosen, "logged after the fit" + ", but the plan adapts to them" * adapts, adapts
    if isinstance(model.pipeline.model, Ensemble):
        chosen = np.isin(sample.row_keys(rows, log.units), model.pipeline.model.held_out_keys)
        if chosen.any() and not chosen.all():
            return chosen, "kept out of the fit", False
    return sample.held_out_rows(rows, log.units, most, model.seed), "seen by the model, not by the judge", True


def _figures(estimate: ValueEstimate) -> dict[str, Any]:
    value = dict(zip(("value", "value_low", "value_high"), estimate.reward or (None, None, None), strict=True))
    return value | {"effective_samples": figure(estimate.effective_samples), "withheld": estimate.withheld}


def evaluate(model: "Model", log: Log, executor: Executor | None = None) -> Evaluation:
    rows, _ = sample.bounded_rows(log, model.spec.method.max_rows, model.seed)
    held_out, which, seen = _held_out(model, log, rows)
    study = Study(log, model.spec, rows, held_out, (model.seed, 1))  # the preset's own draws come from (seed, 0)
    if not isinstance(model.pipeline.model, Ensemble):  # the paper judges its model by another like it
        study = within_units(study)
    data = Dataset(study.log, study.spec, model.seed, executor)
    tasks: list[Any] = [partial(model.plan, log, model.spec, None, executor), partial(Ensemble.of, study, data)]
    plan, judge = side_by_side(call, tasks)
    found = second_opinion(judge, study, data, plan.proposal.settings)
    given = bool((rows.propensity[held_out] > 0).any())
    return Evaluation(
        {
            **{key: plan.summary[key] for key in ("units", "changed")},
            **interval_figures("gain", found.gain),
            "promised": interval_figures("gain", plan.proposal.total),
            **{key: plan.summary[key] for key in ("method", "reward", "goal")},
            "guardrails": guardrail_figures(found.guardrails),
            "held_out": {
                "rows": int(held_out.sum()),
                "rows_in_estimates": found.rows,
                "which": which,
                "seen_by_model": seen,
                "judge_error": found.error,
            },
            "propensities": "given" if given else "estimated",
            "estimates": {name: _figures(estimate) for name, estimate in found.estimates.items()},
            "left_out": dict(log.left_out),
            "notes": [*log.notes, *found.notes, _SAME_BLIND_SPOTS, *([_SEEN] if seen else [])],
        }
    )

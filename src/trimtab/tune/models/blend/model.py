"""The default's response model: a mixed model of each measure, with a network's prediction as one more regressor."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from trimtab.tune.models.additive.effect import Effect
from trimtab.tune.models.blend.calibration import Calibration
from trimtab.tune.models.blend.network import GatedNetwork
from trimtab.tune.models.blend.response import BlendResponse
from trimtab.tune.models.dataset import REWARD, Dataset
from trimtab.tune.models.interface import HeldOut, Histogram, Response
from trimtab.tune.models.panel.panel import PanelRecipe

_TOO_FEW_CHANGES = (
    "Settings hardly changed in the log, so it cannot show what they do. `trimtab tune explore` varies them safely."
)
_UNBALANCED = (
    " Comparing units with each other would mislead: their settings were chosen by something that the static facts do "
    "not show."
)


@dataclass(frozen=True)
class Blend:
    recipe: PanelRecipe
    effects: list[Effect | None]  # by measure; empty where the log holds too few changes to learn from
    network: GatedNetwork | None
    varied: Int[np.ndarray, " varied"]  # the knobs whose effect the log can show
    calibration: Calibration  # of the reward
    elasticity: float  # of the reward to its weight. The reward's effect, network and calibration are of the rest
    usual_hold: float
    notes: list[str]

    @classmethod
    def fit(cls, data: Dataset) -> Blend:
        # Making a plan from a saved model does without the code that fits one, which is slow to import.
        from trimtab.tune.models.blend.fitting import fit_effects, prepare

        prepared = data.derive(prepare)
        effects, calibration = fit_effects(data, prepared)
        return cls(
            prepared.recipe,
            effects,
            prepared.network,
            prepared.varied,
            calibration,
            prepared.elasticity,
            prepared.usual_hold,
            prepared.notes,
        )

    @property
    def histograms(self) -> list[Histogram]:
        return [basis.histogram for basis in self.recipe.layout.bases]

    def held_out(self, data: Dataset) -> HeldOut:
        reward = self.effects[REWARD] if self.effects else None
        name = f"{'log of' if reward and reward.link.logarithmic else 'scaled'} {data.spec.reward.name}"
        name += f" at equal {data.spec.reward.weight}" * bool(self.elasticity)
        return HeldOut(
            f"{name}, less {'the fleet' if self.recipe.cross_sectional else 'the unit'}'s mean",
            *self.calibration.points,
        )

    def respond(self, data: Dataset, hold_seconds: int | None) -> Response | str:
        if not self.effects:
            return _TOO_FEW_CHANGES + _UNBALANCED * self.recipe.cross_sectional
        panel, hold = self.recipe.lay_out(data), hold_seconds or self.usual_hold
        response = BlendResponse(self, data, panel, hold)
        response.notes += self.notes
        return response

"""The worlds that methods are compared on, written once under out/compare, and the true score of a plan on each.

cells-POLICY-SIZE         the simulated network
cells-rural-[POLICY-]SIZE the same on rural terrain, with random settings unless a policy is named
fleet-FORM-POLICY-SIZE    a synthetic fleet
drawn-SIZE                a fleet whose form the seed draws
crrm-POLICY               147 cells on the outside simulator CRRM
lte, x264                 measured sweeps, made and scored by referee/sweeps.py beside the TRIMTAB_DATA folder
smooth, rough             fleets of 2,945 units, made and scored by referee/fleets.py there
"""

import importlib.util
import os
import shutil
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import polars as pl

from trimtab.io.store.atomic import new_file
from trimtab.sim import cells, drawn, synthetic
from trimtab.sim.world import World

CACHE = Path("out/compare")
_POLICIES = ("random", "habits", "campaign", "rare", "inert")
GROUPS = {
    "cells": [f"cells-{policy}-300" for policy in (*_POLICIES, "rural")],
    "large": [f"cells-{policy}-2945" for policy in _POLICIES],
    "fleets": [f"fleet-{form}-habits-300" for form in synthetic.FORMS] + ["fleet-lopsided-campaign-300"],
    "sweeps": ["lte", "x264"],
    "referee": ["smooth", "rough"],
}


@dataclass
class Case:
    name: str
    seed: int

    @property
    def folder(self) -> Path:
        return CACHE / self.name / str(self.seed)

    @property
    def log(self) -> Path:
        return self.folder / "log.csv"

    @property
    def spec(self) -> Path:
        return self.folder / "spec.toml"


class Simulated(Case):
    @cached_property
    def world(self) -> World:
        match self.name.split("-"):
            case ["cells", "rural", size]:
                return cells.simulate(int(size), seed=self.seed, terrain="rural")
            case ["cells", "rural", policy, size]:
                return cells.simulate(int(size), policy=policy, seed=self.seed, terrain="rural")
            case ["cells", policy, size]:
                return cells.simulate(int(size), policy=policy, seed=self.seed)
            case ["fleet", form, policy, size]:
                return synthetic.simulate(form, int(size), policy=policy, seed=self.seed)
            case ["crrm", policy]:
                from benchmarks import crrm

                return crrm.simulate(policy, 7, self.seed)
            case ["drawn", size]:
                return drawn.simulate(int(size), self.seed)
        sys.exit(f"There is no world called {self.name}.\n{__doc__}")

    def write(self) -> None:
        """What was cached is thrown away once the simulator gives another world under the same name."""
        stamp, mark = self.folder / "mean-reward.txt", f"{self.world.mean_reward():.5g}"
        if not stamp.exists() or stamp.read_text() != mark:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.world.write(self.folder)
            stamp.write_text(mark)

    @cached_property
    def best_plan(self) -> pl.DataFrame:
        path = self.folder / "best.csv"
        if not path.exists():
            plan = self.world.best_plan()
            with new_file(path) as temporary:
                plan.write_csv(temporary)
        return pl.read_csv(path, infer_schema=False)

    @cached_property
    def best_gain(self) -> float:
        return self.world.score(self.best_plan).gain

    def score(self, plan: pl.DataFrame) -> dict[str, float]:
        """`hurt` is the part of the units made 1% worse."""
        score = self.world.score(plan)
        return {
            "share": score.gain / self.best_gain if self.best_gain > 0 else np.nan,
            "hurt": score.hurt(),
            "gain": score.gain,
            "gain_at_old_weights": score.gain_at_old_weights,
            "guardrail": score.guardrail,
            "served": score.served,
        }


class Measured(Case):
    def write(self) -> None:
        if not self.spec.exists():
            _sweep(self.name).write(self.folder, self.seed)

    def score(self, plan: pl.DataFrame) -> dict[str, float]:
        """`hurt` is the part of the units made 5% worse."""
        return _sweep(self.name).score(plan, self.seed)


class Refereed(Case):
    @cached_property
    def fleet(self):
        script = _referee("fleets")
        return script.Fleet(2945, seed=self.seed) if self.name == "smooth" else script.RoughFleet(2945, self.seed + 200)

    def write(self) -> None:
        if not self.spec.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            self.fleet.write(self.folder)

    def score(self, plan: pl.DataFrame) -> dict[str, float]:
        return self.fleet.score(plan)


@cache
def _referee(name: str):
    script = Path(os.environ.get("TRIMTAB_DATA", ".")).resolve().parent / "referee" / f"{name}.py"
    if "TRIMTAB_DATA" not in os.environ or not script.exists():
        sys.exit(f"This world needs TRIMTAB_DATA to name the data folder, with referee/{name}.py beside it.")
    spec = importlib.util.spec_from_file_location(name, script)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def _sweep(name: str):
    return getattr(_referee("sweeps"), name)()


def load_case(name: str, seed: int) -> Simulated | Measured | Refereed:
    kind = Measured if name in GROUPS["sweeps"] else Refereed if name in GROUPS["referee"] else Simulated
    case = kind(name, seed)
    case.write()
    return case

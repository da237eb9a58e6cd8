"""Every effect that the model may contain, and which of them are likely to be large together."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from trimtab.tune.models.panel.columns import LEARNED, NEAR, OWN, RHYTHM, ColumnLayout
from trimtab.tune.models.panel.context import BENT, CONSTANT, HABIT, PLAIN, PRODUCT, UnitContext

CURVE, PAIR, SPILL, CLASH, HOURLY, STACKED = range(6)
# Where the search for the prior starts, in natural logarithms of a variance: interactions are smaller than their
# parents, and rough curves smaller than smooth ones. The shifts below let the log overrule each many times over.
_BY_TERM, _BY_CONTEXT, _BY_ROUGHNESS = np.array([0, -3, -1, -3, -2, 3]), np.array([0, -3, -5, -6, -3]), 2.5
_PAIRED_CURVES = 4  # of each knob; their products outnumber the rest already


@dataclass(frozen=True)
class Dictionary:
    """A term is the product of two of the layout's columns, and a feature is a term times a context column.

    The logarithm of a feature's prior variance is `guess + prior_design @ shifts`. Features share traits (their knob,
    their context column, their roughness), so what the log says of one carries over to its kin.
    """

    terms: Int[np.ndarray, "terms 2"]
    term_kind: Int[np.ndarray, " terms"]
    term: Int[np.ndarray, " features"]
    context: Int[np.ndarray, " features"]
    guess: Float[np.ndarray, " features"]
    prior_design: csr_array  # each column is scaled so that its shift is a standard normal beforehand


def _pairs(layout: ColumnLayout, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    left, right = (grid.ravel() for grid in np.meshgrid(np.flatnonzero(first), np.flatnonzero(second), indexing="ij"))
    return np.column_stack([left, right]), layout.knob[right] - layout.knob[left]


def _terms(
    layout: ColumnLayout, term_kinds: set[int], strength: np.ndarray, most_pairs: int
) -> tuple[np.ndarray, np.ndarray]:
    role, order, one = layout.role, layout.order, np.arange(len(layout.role)) == 0
    own = role == OWN
    pairs, gap = _pairs(layout, own & (order < _PAIRED_CURVES), own & (order < _PAIRED_CURVES))
    pairs = pairs[gap > 0]
    plausibility = np.log(strength[layout.knob[pairs]]).sum(axis=1) - 4 * np.log1p(order[pairs]).sum(axis=1)
    clashes, gap = _pairs(layout, own & (order == 0), (role == NEAR) & (order == 0))
    members = {
        CURVE: _pairs(layout, own, one)[0],
        PAIR: pairs[np.sort(np.argsort(-plausibility, kind="stable")[:most_pairs])],
        SPILL: _pairs(layout, role == NEAR, one)[0],
        CLASH: clashes[gap == 0],
        HOURLY: _pairs(layout, own & (order < 2), role == RHYTHM)[0],
        STACKED: _pairs(layout, role == LEARNED, one)[0],
    }
    chosen = sorted(term_kinds)
    return np.vstack([members[term_kind] for term_kind in chosen]), np.repeat(chosen, [len(members[f]) for f in chosen])


def build_dictionary(
    layout: ColumnLayout,
    context: UnitContext,
    term_kinds: set[int],
    strength: Float[np.ndarray, " knobs"],
    most_pairs: int,
    constant: bool = False,
) -> Dictionary:
    """`strength` ranks the knobs, for when there are too many pairs to try all. `constant` leaves the context out."""
    terms, term_kind = _terms(layout, term_kinds, strength, most_pairs)
    rough = layout.order[terms].sum(axis=1)[:, None]
    kind, of = context.kind, term_kind[:, None]
    # The more detailed a context column, the smoother the curves that it may multiply.
    allowed = (kind == CONSTANT) | ((kind == PLAIN) & (rough <= np.where(of == CURVE, 6, np.where(of == SPILL, 1, 0))))
    allowed |= np.isin(kind, [BENT, PRODUCT]) & ((of == CURVE) | (of == STACKED)) & (rough <= 1 + (kind == BENT))
    allowed |= (kind == HABIT) & (context.parents[:, 0] == layout.knob[terms[:, :1]]) & (of == CURVE) & (rough < 3)
    term, column = np.nonzero(allowed & (kind == CONSTANT) if constant else allowed)

    of, kind = term_kind[term], context.kind[column]
    knob, other = layout.knob[terms[term]].T
    roughness = np.log1p(layout.order[terms[term]]).sum(axis=1)
    varied, pair = kind != CONSTANT, of == PAIR
    link = layout.kind[terms[term]].max(axis=1) * np.isin(of, [SPILL, CLASH])
    parent = np.where(kind == HABIT, -1, context.parents[column, 0])
    second = context.parents[column, 1]
    product = kind == PRODUCT
    everywhere = np.ones(len(term), bool)
    # Each trait: the standard deviation of its shifts, which is smaller the fewer features share one. Then, for each
    # role that it plays, who has it, how much, and what tells one shift from another.
    groups: list[tuple[float, list[tuple[np.ndarray, np.ndarray | int, list[np.ndarray]]]]] = [
        (3.0, [(everywhere, 1, [of])]),
        (2.0, [(everywhere, 1, [of, kind])]),
        (1.0, [(everywhere, roughness, [of, varied])]),
        (1.5, [(everywhere, np.where(pair, 0.7, 1), [knob]), (pair, 0.7, [other])]),
        (1.0, [(everywhere, 1, [of, knob, varied]), (pair, 1, [of, other, varied])]),
        (0.7, [(of == CURVE, roughness, [knob])]),
        (1.0, [(pair, 1, [knob, other])]),
        (1.5, [(np.isin(of, [SPILL, CLASH]), 1, [of, link])]),
        (1.0, [(varied, 1, [parent]), (product, 1, [second])]),
        (0.9, [(varied, 1, [of, knob, parent]), (product, 1, [of, knob, second])]),
        (0.4, [(everywhere, 1, [np.arange(len(term))])]),
    ]
    rows, places, sizes, taken = [], [], [], 0
    for std, roles in groups:
        keys = [np.ravel_multi_index([key + 1 for key in keys], [1 << 20] * len(keys))[has] for has, _, keys in roles]
        names, place = np.unique(np.concatenate(keys), return_inverse=True)
        places.append(taken + place)
        taken += len(names)
        for has, amount, _ in roles:
            rows.append(np.flatnonzero(has))
            sizes.append(std * np.broadcast_to(amount, len(term))[has])
    prior_design = csr_array(
        (np.concatenate(sizes), (np.concatenate(rows), np.concatenate(places))), (len(term), taken)
    )
    guess = _BY_TERM[of] + _BY_CONTEXT[kind] - _BY_ROUGHNESS * roughness
    return Dictionary(
        terms, term_kind, term, column, guess - 1 - (varied | pair) - np.log(len(layout.bases)), prior_design
    )

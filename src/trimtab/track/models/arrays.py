"""One source for the filter and the planner, which runs in NumPy as it stands, or compiled by JAX.

Compiled code is many times as fast, but loading and compiling it takes longer than one day's work in NumPy.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

_jax: ContextVar[Any] = ContextVar("jax", default=None)  # the module, while it traces
# A period takes a hundred small steps. Handing one to another thread costs more than the step, and reading a matrix
# that was worked out before a loop costs more than working it out again.
_SMALL_STEPS = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,while-loop-invariant-code-motion",
}
_erfc = np.vectorize(math.erfc, otypes=[float])


class _Namespace:
    def __getattr__(self, name: str) -> Any:
        return getattr(jax.numpy if (jax := _jax.get()) else np, name)


xp: Any = _Namespace()


@contextmanager
def tracing() -> Iterator[None]:
    """Within this, `xp` and the loops below are JAX's."""
    import jax

    token = _jax.set(jax)
    try:
        yield
    finally:
        _jax.reset(token)


@cache
def jitted(function: Callable[..., Any]) -> Any:
    """Specialised to its first argument."""
    import jax

    return jax.jit(tracing()(function), static_argnums=0, compiler_options=_SMALL_STEPS)


def run(function: Callable[..., Any], compiled: bool, *arguments: Any) -> Any:
    if not compiled:
        with np.errstate(all="ignore"):  # both branches of a `where` are computed
            return function(*arguments)
    import jax

    with jax.enable_x64(True):
        return jitted(function)(*arguments)


@cache
def _processor() -> Any:
    """A device that computes in the caller's thread. JAX's own setting for that would bind the importing program."""
    from jaxlib.xla_client import make_cpu_client

    client: Any = make_cpu_client(asynchronous=False)
    return client.devices()[0]


def to_device(arrays: Any) -> Any:
    """Compiled code runs where its arguments are."""
    import jax

    with jax.enable_x64(True):
        return jax.device_put(arrays, _processor())


def _map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    if not isinstance(tree, tuple):
        return None if tree is None else function(tree, *others)
    parts = [_map(function, *each) for each in zip(tree, *others, strict=True)]
    return type(tree)(*parts) if hasattr(tree, "_fields") else tuple(parts)


def _rows(tree: Any) -> Iterator[Any]:
    lengths: list[int] = []
    _map(lambda leaf: lengths.append(len(leaf)), tree)
    return (_map(lambda leaf, at=at: leaf[at], tree) for at in range(lengths[0]))


def stack(trees: list[Any]) -> Any:
    """Tuples of arrays, joined on a new first axis."""
    return _map(lambda *leaves: np.array(leaves), *trees)


def vmap(function: Callable[..., Any], *arguments: Any) -> Any:
    if jax := _jax.get():
        return jax.vmap(function)(*arguments)
    return stack([function(*row) for row in _rows(arguments)])


def scan(step: Callable[[Any, Any], Any], carry: Any, rows: Any, unroll: bool = False) -> tuple[Any, Any]:
    if jax := _jax.get():
        return jax.lax.scan(step, carry, rows, unroll=unroll)
    outputs = []
    for row in zip(*rows, strict=True) if isinstance(rows, tuple) else rows:
        carry, output = step(carry, row)
        outputs.append(output)
    return carry, tuple(map(np.array, zip(*outputs, strict=True))) if isinstance(output, tuple) else np.array(outputs)


def while_loop(goes_on: Callable[[Any], Any], step: Callable[[Any], Any], carry: Any) -> Any:
    if jax := _jax.get():
        return jax.lax.while_loop(goes_on, step, carry)
    while goes_on(carry):
        carry = step(carry)
    return carry


def repeat(count: Any, step: Callable[[Any, Any], Any], carry: Any) -> Any:
    return while_loop(lambda both: both[0] < count, lambda both: (both[0] + 1, step(*both)), (0, carry))[1]


def when(condition: Any, step: Callable[[Any], Any], carry: Any) -> Any:
    if jax := _jax.get():
        return jax.lax.cond(condition, step, lambda same: same, carry)
    return step(carry) if condition else carry


def solve(matrix: Any, values: Any) -> Any:
    """Batched LAPACK calls from two threads can deadlock XLA's pool, so a batch is solved in turn."""
    if jax := _jax.get():
        return jax.custom_batching.sequential_vmap(jax.numpy.linalg.solve)(matrix, values)
    return np.linalg.solve(matrix, values)


def normal_cdf(z: Any) -> Any:
    return (jax.lax.erfc if (jax := _jax.get()) else _erfc)(-z / np.sqrt(2)) / 2

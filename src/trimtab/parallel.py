"""Independent tasks, run here or on a cluster by the same code."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

from trimtab.errors import InputError

_CONNECT_SECONDS = 10


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  # it brings a second BLAS, and a limit binds only those that are loaded
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blas_threads(most: int) -> AbstractContextManager[object]:
    """BLAS threads wait by spinning, which stalls on a busy machine. A lower limit that is in force stays."""
    return _blas().limit(limits=min([most, *(each["num_threads"] for each in _blas().info())]))


def share_gpu() -> None:
    """JAX would take three quarters of a GPU's memory at its first use. After this it takes what it needs."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _as_one_of_many[Item, Result](client: int, function: Callable[[Item], Result], item: Item) -> Result:
    """Workers share their machine. If each took all cores, or all of a GPU's memory, they would stall."""
    if os.getpid() == client:
        return function(item)
    share_gpu()
    with blas_threads(1):
        return function(item)


def beside_workers(executor: Executor | None) -> AbstractContextManager[object]:
    """For the client's own work between tasks."""
    return nullcontext() if executor is None else blas_threads(1)


def run_all[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], executor: Executor | None = None
) -> list[Result]:
    """`function` of each item, in order. With no executor they run in turn, since JAX and Polars use every core.

    A task may run twice, or in another process: it takes its seed from its item and enters its own JAX scopes.
    """
    if executor is None:
        return [function(item) for item in items]
    # As an argument, an item would be searched by Dask for tasks and keys of its own.
    futures = [executor.submit(partial(_as_one_of_many, os.getpid(), function, item)) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def side_by_side[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    executor: Executor | None = None,
    most: int = 8,
    spare: int = 1,
) -> list[Result]:
    """`run_all` for tasks that cannot fill several cores: with no executor, a thread per core, but at `most` so many.

    Up to `spare` more tasks than cores all start at once, so that no core idles while the last one runs.
    """
    if executor is not None or len(items) < 2:
        return run_all(function, items, executor)
    cores = os.process_cpu_count() or 1
    count = min(len(items) if len(items) <= cores + spare else cores, most)
    with blas_threads(max(cores // count, 1)), ThreadPoolExecutor(count) as threads:
        return run_all(function, items, threads)


@contextmanager
def connect(address: str | None) -> Iterator[Executor | None]:
    """An executor on the Dask scheduler at `address`, or None with no address."""
    if address is None:
        yield None
        return
    try:
        from dask import config
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask. Install Trimtab with its extra: pip install '.[dask]'") from None
    share_gpu()  # a worker may run on this machine
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers ({error}). Check the address.") from None
    # Tasks carry their arrays on purpose, and a warning for each would bury the command's own output.
    with client, config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
        # Dask would otherwise merge calls that look alike.
        yield client.get_executor(pure=False)

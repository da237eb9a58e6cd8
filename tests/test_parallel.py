"""Workers that share a machine."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from trimtab import parallel

REPORT = """(
    __import__("scipy.linalg") and {pool["num_threads"] for pool in __import__("threadpoolctl").threadpool_info()},
    __import__("os").environ["XLA_PYTHON_CLIENT_PREALLOCATE"],
)"""


def test_a_task_has_one_blas_thread_and_leaves_gpu_memory_to_others(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert parallel.run_all(eval, [REPORT], pool) == [({1}, "false")]  # a worker cannot import this file
    assert "XLA_PYTHON_CLIENT_PREALLOCATE" not in os.environ


def test_the_client_has_one_blas_thread_only_beside_workers():
    with ProcessPoolExecutor(1) as pool, parallel.beside_workers(pool), threadpool_limits(2, "blas"):
        for executor, threads in ((None, 2), (pool, 1)):
            with parallel.beside_workers(executor):
                assert {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {threads}


def test_tasks_never_get_more_blas_threads_than_the_user_allows(monkeypatch):
    def threads(_):
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    monkeypatch.setattr(parallel.os, "process_cpu_count", lambda: 16)
    with parallel.blas_threads(16), threadpool_limits(1, "blas"):
        assert parallel.side_by_side(threads, [0, 1]) == [{1}, {1}]

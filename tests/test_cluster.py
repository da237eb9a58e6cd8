"""A real Dask scheduler with two worker processes, one of which is killed in the middle of a job."""

import contextlib
import ipaddress
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import distributed
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

from trimtab import parallel, tune
from trimtab.errors import InputError

TOLERANCE = {"rel_tol": 1e-6, "abs_tol": 1e-9}
WORKER = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --no-dashboard --no-nanny --nthreads 1 --memory-limit 0"


class Cluster(distributed.Client):
    """A client that starts its own workers, as Dask's nanny sometimes fails to restart one."""

    def __init__(self, address, folder):
        super().__init__(address, set_as_default=False)
        self.folder, self.processes = folder, []

    def fill(self):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", self.scheduler.address, *WORKER.split()]
        for _ in range(2 - sum(process.poll() is None for process in self.processes)):
            started = subprocess.Popen([*command, "--local-directory", self.folder], stderr=subprocess.DEVNULL)
            self.processes.append(started)
        self.wait_for_workers(2, timeout=120)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=0, silence_logs=50, **options) as local,
        Cluster(local.scheduler_address, tmp_path_factory.mktemp("dask")) as client,
    ):
        try:
            client.fill()
            yield client
        finally:
            for process in client.processes:
                process.kill()
                process.wait()


@contextlib.contextmanager
def one_worker_killed(client, marker, at_task):
    """The first worker to take up its `at_task`th task dies with it, and with any results that it holds."""

    class Killer(distributed.WorkerPlugin):
        started = 0

        def transition(self, key, start, finish, **details):
            self.started += finish == "executing"
            if self.started == at_task:
                with contextlib.suppress(FileExistsError), marker.open("x"):
                    os.kill(os.getpid(), signal.SIGKILL)

    client.fill()
    before = set(client.run(os.getpid).values())
    client.register_plugin(Killer(), name="killer")
    yield client.scheduler.address
    assert len(before) == 2 and len(before & set(client.run(os.getpid).values())) == 1
    client.unregister_worker_plugin("killer")


def test_everything_listens_on_loopback_only(cluster):
    processes = [psutil.Process(), *map(psutil.Process, cluster.run(os.getpid).values())]
    hosts = [each.laddr.ip for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert len(hosts) >= 3
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts)


def test_results_come_in_order_and_errors_as_they_were_raised(cluster):
    def refuse(item):
        raise InputError(f"bad {item}")

    with parallel.connect(cluster.scheduler.address) as remote, ThreadPoolExecutor(2) as threads:
        for executor in (None, threads, remote):
            assert parallel.run_all(len, [(abs, -1), [1], [1]], executor) == [2, 1, 1]
            with pytest.raises(InputError, match="bad 1"):
                parallel.run_all(refuse, [1, 2], executor)


def test_a_large_task_draws_no_warning(cluster, recwarn):
    with parallel.connect(cluster.scheduler.address) as remote:
        assert parallel.run_all(len, [bytes(20_000_000)], remote) == [20_000_000]
    assert not [each.message for each in recwarn if issubclass(each.category, UserWarning)]


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(parallel, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match="no Dask scheduler answers"), parallel.connect(address):
            pass


def test_tune_gives_the_local_plan(cluster, cli, tmp_path):
    assert cli("simulate", "fleet", "--units", 80, "--out", tmp_path).status == 0
    log, spec = tmp_path / "log.csv", tmp_path / "spec.toml"
    with one_worker_killed(cluster, tmp_path / "killed", at_task=2) as address:
        assert cli("tune", "fit", log, "--spec", spec, "--out", tmp_path / "model", "--scheduler", address).status == 0
    with one_worker_killed(cluster, tmp_path / "again", at_task=1) as address, parallel.connect(address) as executor:
        remote = tune.load(tmp_path / "model").recommend(log, executor=executor)
    local = tune.fit(log, spec).recommend(log)
    assert local.summary["changed"] > 0
    assert_frame_equal(remote.table, local.table, **TOLERANCE)
    assert remote.summary["gain_low"] == pytest.approx(local.summary["gain_low"], rel=1e-6)


@pytest.mark.slow
def test_track_simulate_gives_the_local_curves(cluster, tmp_path):
    command = [sys.executable, "-m", "trimtab", "track", "simulate", "--runs", "8", "--days", "5", "--out"]
    subprocess.run([*command, tmp_path / "local"], check=True)
    with one_worker_killed(cluster, tmp_path / "killed", at_task=1) as address:
        subprocess.run([*command, tmp_path / "remote", "--scheduler", address], check=True)
    tables = list((tmp_path / "local").glob("*.csv"))
    assert tables
    for table in tables:
        assert_frame_equal(pl.read_csv(tmp_path / "remote" / table.name), pl.read_csv(table), **TOLERANCE)

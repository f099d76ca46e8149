"""Workers share the job's memory, and Dask's are used as people start them."""

import functools
import os
import subprocess
import sys
import time

import pytest
from pandas.testing import assert_frame_equal

import fvagents as fv
from fvagents import InputError
from fvagents._support import checks, resources
from fvagents.sweeps import sweeping, workers

sweep = functools.partial(fv.sweep, n=6, theta=1, until=1, seed=1)


def test_large_runs_wait_for_fewer_workers(monkeypatch):
    def limit(population):
        checks.fits_in_memory("this run", population.theta * 1e9, "use less")
        return checks.memory_limit()

    monkeypatch.setattr(workers, "job_memory", lambda: resources.Memory(4e9, "a test"))
    with pytest.warns(UserWarning, match="3 of 12 runs failed.*limit is 3.0 GB"):
        done = sweep(grid={"theta": [1, 2, 4, 0.5]}, replicates=3, collect=[limit], workers=2)
    assert done.results["limit"].tolist() == [1.5e9] * 3 + [3e9] * 3 + [1.5e9] * 3


def test_no_more_workers_start_than_the_memory_holds(monkeypatch):
    monkeypatch.setattr(sweeping, "available_cores", lambda: 64)
    monkeypatch.setattr(sweeping, "job_memory", lambda: resources.Memory(2e9, "a test"))
    assert sweeping._default_workers() == 4


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A scheduler, and one worker with two threads and 4 GB."""
    distributed, folder = pytest.importorskip("distributed"), tmp_path_factory.mktemp("dask")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=0, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--no-nanny"]
        options += ["--nthreads", "2", "--memory-limit", "4GB", "--local-directory", str(folder)]
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, *options]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
            try:
                client.wait_for_workers(1, timeout=120)
                yield client
            finally:
                process.kill()


def test_each_thread_of_a_dask_worker_has_a_process_and_a_share(client, tmp_path):
    def process(population):
        (tmp_path / str(os.getpid())).touch()
        end = time.monotonic() + 40
        # This process builds one population too, to check the sweep.
        while population.t and len([*tmp_path.iterdir()]) < 3 and time.monotonic() < end:
            time.sleep(0.01)
        return os.getpid()

    done = sweep(
        replicates=30, scheduler=client, collect={"process": process, "limit": lambda p: checks.memory_limit()}
    )
    assert done.results["process"].nunique() == 2
    assert set(done.results["limit"]) == {0.75 * min(4e9, resources.job_memory().bytes) / 2}
    for n in (6, 7):
        assert_frame_equal(*(sweep(n=n, replicates=30, **x).results for x in ({"scheduler": client}, {"workers": 1})))


CELL = """
import fvagents as fv
GAIN = 1.0

@fv.compiled
class Beetle(fv.Individual):
    size = fv.Trait(0.0)
    mutability = 0.0

    def on_birth(self, parent):
        self.size = GAIN * self.mutability

def programs(population):
    from fvagents.engines.compiling.bindings import _PROGRAMS
    return sum(map(len, _PROGRAMS.values()))
"""


@pytest.mark.parametrize("on_dask", [False, True])
def test_a_cells_class_is_compiled_once_for_all_values_and_anew_after_an_edit(on_dask, request, tmp_path):
    def swept(**settings):
        collect = [fv.collectors.mean("size"), cell["programs"]]
        grid = {"agent_class.mutability": [x / 4 for x in range(40)]}
        results = sweep(agent_class=cell["Beetle"], until=8, grid=grid, collect=collect, **settings, **where).results
        # Dask's workers last from one sweep to the next.
        assert results["programs"].max() <= (cell["GAIN"] if on_dask else 1)
        return (results["mean_size"] / results["agent_class.mutability"]).dropna().unique().tolist()

    where = {"scheduler": request.getfixturevalue("client")} if on_dask else {"workers": 2}
    cell = {"__name__": "__main__"}
    exec(CELL, cell)
    assert swept(out=tmp_path) == [1]
    cell["GAIN"] = 2.0
    assert swept() == [2]
    with pytest.raises(InputError, match="other code in agent_class"):
        swept(out=tmp_path)
    exec(CELL.replace("GAIN *", "4 * GAIN *"), cell)
    with pytest.raises(InputError, match="other code in agent_class"):
        swept(out=tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("patch.object(fvagents, '__version__', '9.9')", "has fvagents 9.9"),
        ("patch.object(numpy, '__version__', '9.9')", "has numpy 9.9"),
        ("patch.dict(sys.modules, {x: None for x in sys.modules if x.startswith('fvagents')})", "lacks this version"),
    ],
)
def test_a_dask_worker_that_differs_is_refused(client, change, message):
    client.run(exec, f"import sys, fvagents, numpy; from unittest.mock import patch; sys.x = {change}; sys.x.start()")
    try:
        with pytest.raises(InputError, match=f"worker at tcp://127.0.0.1:.* {message}"):
            sweep(scheduler=client)
    finally:
        client.run(exec, "import sys; sys.x.stop()")

"""Running a sweep's tasks on a Dask cluster: the client's side, and then what runs within a worker."""

import math
import socket
import sys
import threading
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy
import scipy

import fvagents
from fvagents._support.errors import InputError
from fvagents._support.resources import job_memory
from fvagents.sweeps import workers
from fvagents.sweeps.batches import Task
from fvagents.sweeps.workers import WorkerLost, WorkerProcess, Workers, pickled

_LARGE_MODEL = 2**20
_REMEDY = 'on every worker, install the same clone with the same libraries, by pip install ".[cluster]"'
_IDLE_SECONDS = 30.0

# The engine holds Python's global lock, and users' code may keep global state. So a process makes one run at a time,
# and the worker's other threads hand their tasks to helper processes.
_this_process = threading.Lock()
_idle_helpers: dict[WorkerProcess, threading.Timer] = {}


@contextmanager
def dask_workers(scheduler: Any, model: bytes, modules: set[str]) -> Iterator[Workers]:
    """The workers of a client, a cluster or an address, however many there are at each moment."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError('a scheduler needs Dask distributed; in a clone, run: pip install ".[cluster]"') from None
    is_client = isinstance(scheduler, Client)
    if not (is_client or (scheduler and isinstance(scheduler, str)) or hasattr(scheduler, "scheduler_address")):
        raise InputError(f"scheduler must be an address, a Dask client or a cluster; got {scheduler!r:.200}")
    try:
        connection = nullcontext(scheduler) if is_client else Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {scheduler} ({error}); give the address that `dask scheduler` prints"
        ) from None
    with connection as client:
        cluster = _Cluster(client, model, modules)
        try:
            yield Workers(cluster.submit, cluster.room, seconds=0.5, lost=(KilledWorker, WorkerLost))
        finally:
            with suppress(Exception):
                cluster.executor.shutdown(wait=False)


class _Cluster:
    def __init__(self, client: Any, model: bytes, modules: set[str]) -> None:
        self.client = client
        self.executor = client.get_executor(pure=False)
        self.modules = modules
        # Dask piles tasks on the worker that has their input, so only a large model is shared. It is shared as a task
        # because that, unlike scattered data, is made again if its worker dies.
        self.model = client.submit(bytes, model, pure=False) if len(model) > _LARGE_MODEL else model
        self.jobs: dict[str, str] = {}
        self.threads_by_job: Counter[str] = Counter()
        self.counted_at = -math.inf
        if not client.nthreads():
            print("Waiting for the scheduler to get workers.", file=sys.stderr)

    def submit(self, task: Task) -> Future[Any]:
        # A local function is sent whole, so that the scheduler needs no fvagents and a worker without it can say so.
        def sweep_task(*arguments: Any) -> Any:
            try:
                from fvagents.sweeps.cluster import work
            except ImportError as error:
                return f"it lacks this version of fvagents: {error}"
            return work(*arguments)

        sent = pickled(task, self.modules)
        return self.executor.submit(sweep_task, self.model, sent, versions(), dict(self.threads_by_job))

    def room(self) -> int:
        if time.monotonic() > self.counted_at + 1:
            threads = self.client.nthreads()
            if new := threads.keys() - self.jobs.keys():
                self._admit([*new])
            self.threads_by_job.clear()
            for address in threads.keys() & self.jobs.keys():
                self.threads_by_job[self.jobs[address]] += threads[address]
            self.counted_at = time.monotonic()
        # Tasks beyond the workers' threads hide the network's delay, and make an adaptive cluster grow.
        return 2 * self.threads_by_job.total() + 2

    def _admit(self, addresses: list[str]) -> None:
        """Note the job of each of these workers. Refuse one that could not make the runs that we would."""
        # It is sent as text, which any version of Python can read.
        question = f"(lambda m: (m.versions(), m.job_name()))(__import__('importlib').import_module({__name__!r}))"
        for address, answer in self.client.run(eval, question, workers=addresses, on_error="return").items():
            if isinstance(answer, OSError):
                continue  # The worker has just left.
            if isinstance(answer, Exception):
                raise InputError(f"the Dask worker at {address} lacks this version of fvagents ({answer}); {_REMEDY}")
            found, self.jobs[address] = answer
            for name, version in versions().items():
                if found.get(name) != version:
                    raise InputError(
                        f"the Dask worker at {address} has {name} {found.get(name)}, and this process {version}, so a "
                        f"seed might give another run there; {_REMEDY}"
                    )


def versions() -> dict[str, str]:
    """All that a seed's path depends on."""
    return {
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "fvagents": f"{fvagents.__version__} (source {_source_checksum():08x})",
        "numpy": numpy.__version__,
        "scipy": scipy.__version__,
    }


@cache
def _source_checksum() -> int:
    """Clones at different commits may have one version number. Only a wheel has the example models in the package."""
    package = Path(fvagents.__file__).parent
    files = (file for file in package.rglob("*.py") if file.relative_to(package).parts[0] != "models")
    return sum(zlib.crc32(file.read_bytes().replace(b"\r\n", b"\n")) for file in files) % 2**32


def job_name() -> str:
    """Workers with the same name here share their memory."""
    return f"{socket.gethostname()}: {job_memory().set_by}"


def work(model: bytes, task: bytes, wanted: dict[str, str], threads_by_job: dict[str, int]) -> Any:
    """As `workers.work`, within this thread's share of the memory."""
    from distributed import get_worker

    if versions() != wanted:
        return f"it has {versions()}, and the sweep needs {wanted}"
    dask_worker = get_worker()
    threads = dask_worker.state.nthreads
    memory = min(
        (dask_worker.memory_manager.memory_limit or math.inf) / threads,
        job_memory().bytes / max(threads, threads_by_job.get(job_name(), 0)),
    )
    if not _this_process.acquire(blocking=False):
        return _ask_helper(model, task, memory)
    try:
        return workers.work(model, task, memory)
    finally:
        _this_process.release()


def _ask_helper(model: bytes, task: bytes, memory: float) -> Any:
    try:
        helper, timer = _idle_helpers.popitem()
        timer.cancel()
    except KeyError:
        helper = WorkerProcess()
    answer = helper.ask(model, task, memory)
    timer = threading.Timer(_IDLE_SECONDS, _close_if_idle, [helper])
    timer.daemon = True
    _idle_helpers[helper] = timer
    timer.start()
    return answer


def _close_if_idle(helper: WorkerProcess) -> None:
    if _idle_helpers.pop(helper, None):
        helper.close()

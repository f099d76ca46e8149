"""Where tasks run: in this process, in local worker processes, or on a Dask cluster."""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fvagents.errors import InputError
from fvagents.experiments.sweeps import worker
from fvagents.experiments.sweeps.batches import Task, run_task
from fvagents.experiments.sweeps.model import Model
from fvagents.experiments.sweeps.user_code import pickled

# A worker starts afresh and never imports the user's script, which so needs no `if __name__ == "__main__"`.
_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[2:]; "
    "from fvagents.experiments.sweeps.worker import serve; serve(sys.argv[1])"
)
_LARGE_MODEL = 2**20
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class WorkerLost(Exception):
    """A worker ended before its task did."""


class Pool(NamedTuple):
    submit: Callable[[Task], Future[Any]]
    #: How many tasks to keep under way.
    room: Callable[[], int]
    #: How long a task should take, so that handing it over costs little and a kill loses little.
    seconds: float = 0.2
    #: What a task raises when its worker has ended.
    lost: tuple[type[BaseException], ...] = (WorkerLost,)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def this_process(model: Model) -> Pool:
    def submit(task: Task) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(run_task(model, task))
        return future

    return Pool(submit, lambda: 1)


@contextmanager
def local_workers(model: bytes, modules: set[str], count: int, scratch: Path) -> Iterator[Pool]:
    """Up to `count` processes, each served by a thread. One that ends is replaced."""
    own, processes, closing, closed = threading.local(), set(), threading.Lock(), threading.Event()

    def exchange(task: bytes) -> Any:
        if starting := getattr(own, "process", None) is None:
            with closing:
                if closed.is_set():
                    raise WorkerLost
                command = [sys.executable, "-c", _START, str(scratch.resolve()), *map(str, sys.path)]
                pipe = subprocess.PIPE
                own.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=_ONE_THREAD | os.environ)
                processes.add(own.process)
        try:
            if starting:
                pickle.load(own.process.stdout)
                worker.send(own.process.stdin, model)
                starting = False
            worker.send(own.process.stdin, task)
            return pickle.loads(pickle.load(own.process.stdout))
        except (EOFError, OSError, pickle.UnpicklingError):
            process, own.process = own.process, None
            if starting and process.wait() > 0:
                raise ChildProcessError("a worker could not start; see its error above, or use one worker") from None
            _end(process)
            raise WorkerLost from None

    threads = ThreadPoolExecutor(count)
    try:
        yield Pool(lambda task: threads.submit(exchange, pickled(task, modules)), lambda: 2 * count)
    finally:
        with closing:
            closed.set()
        for process in processes:
            process.kill()
        threads.shutdown(cancel_futures=True)
        for process in processes:
            _end(process)
        worker.remove_lock(scratch)


def _end(process: Any) -> None:
    process.kill()
    process.wait()
    process.stdout.close()
    with suppress(OSError):
        process.stdin.close()


@contextmanager
def dask_client(scheduler: Any) -> Iterator[Any]:
    """The client itself, or one for this address or cluster."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask distributed; install fvagents[cluster]") from None
    with ExitStack() as stack:
        if not isinstance(scheduler, Client):
            if not (scheduler and isinstance(scheduler, str)) and not hasattr(scheduler, "scheduler_address"):
                raise InputError(f"scheduler must be an address, a Dask client or a cluster; got {scheduler!r:.200}")
            try:
                scheduler = stack.enter_context(Client(scheduler, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"no Dask scheduler answers at {scheduler} ({error}); give the address that `dask scheduler` prints"
                ) from None
        yield scheduler


@contextmanager
def dask_workers(model: bytes, modules: set[str], client: Any) -> Iterator[Pool]:
    """The cluster's workers, however many there are at each moment. Batches come back over the network."""
    from distributed import KilledWorker

    # Dask piles tasks on the worker that has their input, so only a large model is shared. It is shared as a task
    # because that, unlike scattered data, is made again if its worker dies.
    shared = client.submit(bytes, model, pure=False) if len(model) > _LARGE_MODEL else model
    executor = client.get_executor(pure=False)
    counted, threads = 0.0, 0
    if not client.nthreads():
        print("Waiting for the scheduler to get workers.", file=sys.stderr)

    def room() -> int:
        nonlocal counted, threads
        if time.monotonic() > counted + 1:
            counted, threads = time.monotonic(), sum(client.nthreads().values())
        # Tasks beyond the workers' threads hide the network's delay, and make an adaptive cluster grow.
        return 2 * threads + 2

    try:
        yield Pool(
            lambda task: executor.submit(worker.work_for_dask, shared, pickled(task, modules)),
            room,
            seconds=0.5,
            lost=(KilledWorker,),
        )
    finally:
        with suppress(Exception):
            executor.shutdown(wait=False)

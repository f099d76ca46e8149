"""Where tasks run: in this process, or in worker processes, to which the user's code is sent."""

import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import IO, Any, NamedTuple

import cloudpickle
import psutil

from fvagents._support.errors import InputError
from fvagents._support.resources import job_memory, memory_share
from fvagents.sweeps.batches import Batch, Task, run_task
from fvagents.sweeps.design import Design

# A new interpreter never imports the user's script, which so needs no `if __name__ == "__main__"`.
_START = (
    "import gc, signal, sys; gc.disable(); signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[1:]; "
    "from fvagents.sweeps.workers import serve; serve()"
)
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_load_model = lru_cache(1)(pickle.loads)


class WorkerLost(Exception):
    """A worker ended before its task did."""


class Workers(NamedTuple):
    submit: Callable[[Task], Future[Any]]
    #: How many tasks to keep under way.
    room: Callable[[], int]
    #: How long a task should take, so that handing it over costs little and a kill loses little.
    seconds: float = 0.2
    #: What a task raises when its worker has ended.
    lost: tuple[type[BaseException], ...] = (WorkerLost,)


def this_process(design: Design) -> Workers:
    def submit(task: Task) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(run_task(design, task))
        return future

    return Workers(submit, lambda: 1)


@contextmanager
def local_workers(model: bytes, modules: set[str], count: int, ours_only: bool) -> Iterator[Workers]:
    """`count` processes that share the job's memory, each served by a thread."""
    processes = [WorkerProcess() for _ in range(count)]
    idle: queue.SimpleQueue[WorkerProcess] = queue.SimpleQueue()
    threads = ThreadPoolExecutor(count)

    def exchange(task: bytes) -> Any:
        process = idle.get()
        try:
            return process.ask(model, task, job_memory().bytes / count)
        finally:
            idle.put(process)

    def submit(task: Task) -> Future[Any]:
        return threads.submit(exchange, pickled(task._replace(may_hand_back=count > 1), modules))

    try:
        for process in processes:
            # A copy of this process can safely run our own libraries. Nobody can say that of users' code.
            process.start(fork=ours_only and sys.platform == "linux" and threading.active_count() == 1)
            idle.put(process)
        yield Workers(submit, lambda: 2 * count)
    finally:
        for process in processes:
            process.kill()
        threads.shutdown(cancel_futures=True)
        for process in processes:
            process.close()


def pickled(value: Any, modules: Iterable[str]) -> bytes:
    """The value with the user's code in it, so that a worker need not find these modules."""
    registered = cloudpickle.list_registry_pickle_by_value()
    own = [sys.modules[name] for name in modules if name in sys.modules and name not in registered]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"the model cannot be sent to workers ({error}); make that object within your function, or use workers=1"
        ) from None
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


class WorkerProcess:
    """A process that answers tasks. If it ends, the next task starts another."""

    def __init__(self) -> None:
        self._process: Any = None
        self._is_killed = False

    def start(self, fork: bool = False) -> None:
        """A new interpreter, or with `fork` a copy of this one, which saves the seconds that imports take."""
        their_in, our_out = os.pipe()
        our_in, their_out = os.pipe()
        self._requests = os.fdopen(our_out, "wb")
        self._answers = os.fdopen(our_in, "rb")
        self._is_ready = False
        self._model = b""
        try:
            if fork:
                self._process = psutil.Process(_forked(their_in, their_out))
            else:
                command = [sys.executable, "-c", _START, *map(str, sys.path)]
                environment = _ONE_THREAD | os.environ
                self._process = subprocess.Popen(command, stdin=their_in, stdout=their_out, env=environment)
        finally:
            os.close(their_in)
            os.close(their_out)

    def ask(self, model: bytes, task: bytes, memory: float) -> Any:
        """Wait for the answer to a task. The model is sent only if it is new to the process."""
        if self._process is None:
            self.start()
        # Another thread may have called `kill` while there was no process.
        if self._is_killed:
            raise WorkerLost
        try:
            self._is_ready = self._is_ready or pickle.load(self._answers)
            _send(self._requests, (None if model == self._model else model, task, memory))
            self._model = model
            return pickle.load(self._answers)
        except (EOFError, OSError, pickle.UnpicklingError):
            could_not_start = not self._is_ready and (self._process.wait() or 0) > 0
            self.close()
            if could_not_start:
                raise ChildProcessError("a worker could not start; see its error above, or use one worker") from None
            raise WorkerLost from None

    def kill(self) -> None:
        """End it for good, from any thread."""
        self._is_killed = True
        _kill(self._process)

    def close(self) -> None:
        if self._process is not None:
            _kill(self._process)
            self._process.wait()
            self._process = None
            self._answers.close()
            with suppress(OSError):
                self._requests.close()


def _kill(process: Any) -> None:
    if process is not None:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _forked(requests: int, answers: int) -> int:
    # Python warns of the threads of OpenBLAS and Arrow, both of which provide for a fork.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if pid := os.fork():
            return pid
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(requests, 0)
        os.dup2(answers, 1)
        # The folder's lock and the other workers' pipes must end with the parent.
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)
        serve()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


# What runs within a worker


def serve() -> None:
    """Say that this worker is ready, and then answer each task on stdin with a batch on stdout."""
    requests = os.fdopen(os.dup(0), "rb")
    answers = os.fdopen(os.dup(1), "wb")
    # Users' code may print, or ask for input.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    messages: queue.SimpleQueue[tuple[bytes | None, bytes, float]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                messages.put(pickle.load(requests))
        finally:
            # The pipe closes when the parent ends, however it ends.
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    gc.freeze()
    gc.enable()
    model = b""
    with suppress(BrokenPipeError):
        _send(answers, True)
        while True:
            new_model, task, memory = messages.get()
            model = new_model or model
            answer = work(model, task, memory)
            sys.stdout.flush()
            _send(answers, answer)
    os._exit(0)


def work(model: bytes, task: bytes, memory: float) -> Batch | str:
    """The batch, made within `memory` bytes, or the words of an error if this worker cannot load the user's code."""
    try:
        loaded = _load_model(model), pickle.loads(task)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    with memory_share(memory):
        return run_task(*loaded)

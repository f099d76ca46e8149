"""What this job may use: its memory and cores, which may be fewer than the machine's, and a folder for caches."""

import gc
import math
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

if sys.platform == "linux":
    import resource

_PROC = Path("/proc/self")
# The rest is left for Python, the libraries and the errors of our estimates.
_USABLE = 0.75

_share = math.inf
_bytes_since_collection = 0


class Memory(NamedTuple):
    """An amount of memory, and what sets it."""

    bytes: float
    set_by: str


def available_cores() -> int:
    """The number of cores that this process may keep busy, by its affinity and its control groups' CPU quotas."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        quota = _numbers_in(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        # Without a quota, only the period is a positive number.
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


@cache
def job_memory() -> Memory:
    """The memory that all processes of this job share: the machine's, or the least limit of its control groups."""
    limits = [Memory(psutil.virtual_memory().total, "this machine's memory")]
    for group in _control_groups("memory"):
        sizes = _numbers_in(group / "memory.max", group / "memory.high", group / "memory.limit_in_bytes")
        # In version 1 this also shows the limits of parents that a container cannot see.
        sizes += map(int, re.findall(r"hierarchical_memory_limit (\d+)", _text_of(group / "memory.stat")))
        limits += [Memory(size, f"the limit of the control group {group}") for size in sizes]
    return min(limits)


def usable_memory() -> Memory:
    """The memory that one task of this process may take."""
    least = job_memory()
    if _share < least.bytes:
        least = Memory(_share, "this worker's share of the memory")
    if sys.platform == "linux":
        for kind, used, flag in ((resource.RLIMIT_AS, "vms", "-v"), (resource.RLIMIT_DATA, "data", "-d")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                # These limits count address space, of which the libraries take a gigabyte or so.
                left = max(0, limit - getattr(psutil.Process().memory_info(), used))
                least = min(least, Memory(left, f"what is left under ulimit {flag}"))
    return Memory(_USABLE * least.bytes, least.set_by)


@contextmanager
def memory_share(size: float) -> Iterator[None]:
    """Within this block, count on at most `size` bytes, because other workers use the rest."""
    global _share
    before = _share
    _share = size
    try:
        yield
    finally:
        _share = before


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of its parents, in versions 1 and 2."""
    paths = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _text_of(_PROC / "cgroup"), re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mounts = re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", _text_of(_PROC / "mountinfo"), re.M)
    for root, mount_point, version, options in mounts:
        if version in paths and (version == "cgroup2" or controller in options.split(",")):
            # A container may have only its own group mounted.
            within = paths[version].relative_to(root) if paths[version].is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, group) for group in (within, *within.parents))


def _numbers_in(*files: Path) -> list[int]:
    """The positive numbers in these files. No limit is written as "max" or -1."""
    return [int(word) for file in files for word in _text_of(file).split() if word.isdecimal() and int(word)]


def _text_of(file: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""


def collect_before(size: int) -> None:
    """Call before taking this many bytes. Mesa's models are reference cycles, so dropped ones wait to be collected."""
    global _bytes_since_collection
    if _bytes_since_collection > 2**28:
        gc.collect()
        _bytes_since_collection = 0
    _bytes_since_collection += size


@contextmanager
def collection_paused() -> Iterator[None]:
    """For making very many objects that all stay, which the collector would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def private_folder() -> Path | None:
    """A lasting folder among the temporary files that is this user's alone, or None if there can be none.

    Loading compiled code runs it. So the folder is refused if anyone else could have written to it, or could put
    another in its place.
    """
    if not hasattr(os, "geteuid"):
        return None
    user = os.geteuid()
    with suppress(OSError):
        folder = Path(tempfile.gettempdir()).resolve() / f"fvagents-cache-{user}"
        if all(_guards_its_entries(parent.lstat(), user) for parent in folder.parents):
            folder.mkdir(0o700, exist_ok=True)
            found = folder.lstat()
            if stat.S_ISDIR(found.st_mode) and found.st_uid == user and not found.st_mode & 0o077:
                return folder
    return None


def _guards_its_entries(folder: os.stat_result, user: int) -> bool:
    others_can_rename = folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not folder.st_mode & stat.S_ISVTX
    return folder.st_uid in (0, user) and not others_can_rename


def stand_in_for_home() -> None:
    """Without a home, give matplotlib and Solara a folder. They would warn, and find the fonts anew at every start."""
    home = os.path.expanduser("~")
    has_home = os.path.isabs(home) and os.path.isdir(home) and os.access(home, os.W_OK)
    if not has_home and (folder := private_folder()) is not None:
        os.environ.setdefault("SOLARA_HOME", str(folder / "solara"))
        if not {"XDG_CONFIG_HOME", "XDG_CACHE_HOME"} <= os.environ.keys():
            os.environ.setdefault("MPLCONFIGDIR", str(folder / "matplotlib"))

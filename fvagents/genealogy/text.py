"""Types and labels as text, and files of it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from fvagents._support.errors import InputError
from fvagents._support.files import write_whole

Destination = str | PathLike[str]


def type_texts(types: np.ndarray) -> list[str]:
    """A different text for each of these distinct types. Names stay as they are, unless mixed with other types."""
    values = types.tolist()
    if all(isinstance(x, str) for x in values):
        return values
    return [repr(x.tolist() if isinstance(x, np.ndarray) else x) for x in values]


def printable(text: str) -> str:
    """The text with backslash escapes for line breaks and control characters, which Newick and XML cannot hold."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def checked_path(path: Any) -> Path:
    """The path of a file that can be made, checked before any long work."""
    if not isinstance(path, str | PathLike):
        raise InputError(f"path must be a file's name; got {path!r:.200}")
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"path must name a file in a folder that exists; got {str(target)!r}")
    return target


@contextmanager
def text_file(path: Destination) -> Iterator[TextIO]:
    """A file that is written whole or not at all."""
    with write_whole(checked_path(path)) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        yield file


def deliver(pieces: Iterable[str], path: Destination | None) -> str | None:
    """Write the pieces to a file, whole or not at all; without a path, return them as one text."""
    if path is None:
        return "".join(pieces)
    with text_file(path) as file:
        file.writelines(pieces)
    return None

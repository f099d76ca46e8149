"""The Python side of individuals' lives: the arrays of their traits and ancestors, and births and mutations by hand."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.interrupts import interrupts
from fvagents.engines.forward import lives
from fvagents.engines.forward.lives import BORN, CODE, ENTRY, FIRST_TRAIT, PARENT_SERIAL, SERIAL, LifeState
from fvagents.state import recording
from fvagents.state.record import NOBODY

if TYPE_CHECKING:
    from fvagents.engines.engine import Engine

#: For each trait: its name, its dtype, its shape and whether it is inherited. Snapshots hold it.
Layout = list[tuple[str, str, tuple[int, ...], bool]]

_HEADER = [("@serial", "i8"), ("@parent_serial", "i8"), ("@born", "f8"), ("@entry", "i8"), ("@code", "i8")]


def dtype_of(layout: Layout) -> np.dtype:
    """A row as a structure. Each trait begins at a whole word."""
    names, formats = map(list, zip(*_HEADER, strict=True))
    offsets = [8 * word for word in range(FIRST_TRAIT + 1)]
    for name, kind, shape, _ in layout:
        names.append(name)
        formats.append(np.dtype((kind, tuple(shape))))
        offsets.append(offsets[-1] - (-formats[-1].itemsize // 8) * 8)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets[:-1], "itemsize": offsets[-1]})


def start(engine: "Engine", layout: Layout, defaults: Mapping[str, Any], keeps: str | None) -> None:
    """Begin the lives of those who are here now. `keeps` is `"ancestors"`, `"full"` for everyone, or None."""
    n = engine.n
    life = engine.s.part(LifeState)
    row = np.zeros(1, dtype_of(layout))
    checks.fits_in_memory(f"the traits of {n:,} agents", 2 * n * row.itemsize, "use a smaller n, or smaller traits")
    for name, default in defaults.items():
        row[name] = default
    life.defaults = row.view(np.int64)
    rows = np.tile(life.defaults, (n, 1))
    rows[:, SERIAL] = np.arange(n)
    rows[:, PARENT_SERIAL] = rows[:, ENTRY] = NOBODY
    life.next_serial = n
    life.remembered = np.zeros(1, np.int64)
    if keeps is not None:
        life.table = rows.flatten()
        life.table_words = rows.size
        rows[:, ENTRY] = np.arange(n)
    life.rows = rows.ravel()
    life.words = rows.size
    engine.layout, engine.keeps = layout, keeps
    take_up(engine)


def take_up(engine: "Engine") -> None:
    """Work out the rest of the record from what a snapshot holds of it."""
    assert engine.layout is not None
    life = engine.s.part(LifeState)
    dtype = dtype_of(engine.layout)
    life.width = dtype.itemsize // 8
    resets = [dtype.fields[name][1] for name, _, _, inherited in engine.layout if not inherited]  # type: ignore[index]
    life.first_reset = min(resets, default=dtype.itemsize) // 8
    life.entries = life.room = life.table_words // life.width
    if not _fits(engine, life):
        raise InputError("the stored population is damaged: its traits do not fit the rest")
    rearrange(engine, slice(None))


def _fits(engine: "Engine", life: LifeState) -> bool:
    width = life.width
    if life.words != engine.n * width or len(life.defaults) != width or life.table_words % width:
        return False
    if engine.keeps is None or life.remembered_words % width:
        return life.table_words == life.remembered_words % width == 0
    rows = np.concatenate([life.rows[: life.words], life.remembered[: life.remembered_words]])
    parents = life.table[ENTRY : life.table_words : width]
    in_order = ((parents >= NOBODY) & (parents < np.arange(life.entries))).all()
    return bool(in_order and 0 <= rows[ENTRY::width].min() <= rows[ENTRY::width].max() < life.entries)


def rearrange(engine: "Engine", sources: np.ndarray | slice) -> None:
    """Let agent i have the row of the old agent `sources[i]`."""
    life = engine.s.part(LifeState)
    rows = life.rows[: life.words].reshape(-1, life.width)[sources]
    life.rows = np.zeros(2 * rows.size, np.int64)
    life.rows[: rows.size] = rows.ravel()
    life.words = rows.size
    follow_rows(engine)


def follow_rows(engine: "Engine") -> None:
    """Make the views through which Python reads the rows."""
    assert engine.layout is not None
    engine.rows = rows = engine.s.part(LifeState).rows.view(dtype_of(engine.layout))
    # A memoryview gives Python's own numbers, and is the fastest to index.
    engine.columns = {name: rows[name] if rows[name].ndim > 1 else rows[name].data for name in rows.dtype.names or ()}


# Ancestors


def make_room(engine: "Engine", births: int) -> None:
    """See that the table of ancestors can take so many births."""
    life = engine.s.part(LifeState)
    if not life.room or life.room - life.entries >= births:
        return
    prune(engine)
    # Pruning reads all that is kept, so it must not come too often. A small table stays in the cache.
    spare = max(2 * life.entries, births, min(32 * engine.n, 2**14))
    if life.room - life.entries < max(spare // 2, births):
        room = life.entries + spare
        remedy = 'use genealogy="ancestors"' if engine.keeps == "full" else 'use genealogy="tree", or a shorter run'
        checks.fits_in_memory(f"a table of {room:,} ancestors", 16 * room * life.width, remedy)
        life.grow(("table",), room * life.width)
        life.room = room


def prune(engine: "Engine") -> None:
    if engine.keeps == "ancestors":
        life = engine.s.part(LifeState)
        engine.detach_backups()
        lives.prune(life.address, np.zeros(life.entries + 1, np.int32))


def note_founders(engine: "Engine") -> None:
    """Until something happens, what the founders are given counts as theirs from birth."""
    if engine.keeps is not None and engine.t == 0 and engine.s.part(LifeState).next_serial == engine.n:
        engine.detach_backups()
        record_births(engine, np.arange(engine.n))


def record_births(engine: "Engine", agents: np.ndarray) -> None:
    """What these agents have now counts as theirs from birth."""
    if engine.keeps is not None:
        lives.record_births(engine.s.part(LifeState).address, agents)


def rows_kept(engine: "Engine") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The table of ancestors, the living agents' rows and those of the remembered, as views of structures.

    The table may still hold some whose lines have ended.
    """
    with interrupts:
        note_founders(engine)
    life = engine.s.part(LifeState)
    dtype = engine.rows.dtype
    table = life.table[: life.table_words] if engine.keeps else np.empty(0, np.int64)
    return table.view(dtype), engine.rows[: engine.n], life.remembered[: life.remembered_words].view(dtype)


def remember(engine: "Engine", agents: list[int]) -> None:
    """Keep these agents' rows as they are now."""
    life = engine.s.part(LifeState)
    rows = life.rows.reshape(-1, life.width)[agents]
    rows[:, BORN] = np.float64(engine.t).view(np.int64)
    rows[:, CODE] = [engine.code_of(agent) for agent in agents]
    end = life.remembered_words + rows.size
    if len(life.remembered) < end:
        life.grow(("remembered",), 2 * end)
    life.remembered[life.remembered_words : end] = rows.ravel()
    life.remembered_words = end


# Births


def checked_births(parents: Any, victims: Any, n: int, source: str) -> tuple[np.ndarray, np.ndarray]:
    """Indices as two arrays of one length. One parent may have several victims."""
    try:
        given = np.atleast_1d(parents), np.atleast_1d(victims)
        pair = given if given[0].shape == given[1].shape else np.broadcast_arrays(*given)
    except ValueError:
        raise InputError(f"{source} needs as many parents as victims, or one parent") from None
    if pair[0].ndim != 1 or (pair[0].size and any(side.dtype.kind not in "iu" for side in given)):
        raise InputError(f"{source} takes indices, such as agent.index; got {parents!r:.80} and {victims!r:.80}")
    # These are copies, since a hook may change the user's arrays before the births.
    parents, victims = np.array(pair[0], np.int64), np.array(pair[1], np.int64)
    if lives.are_valid(parents, victims, np.zeros(n, np.bool_)):
        return parents, victims
    if outside := [index for index in (*parents, *victims) if not 0 <= index < n]:
        raise InputError(f"{source} names agent {outside[0]}, but the indices go from 0 to {n - 1}")
    repeated = np.bincount(victims).argmax()
    raise InputError(f"{source} names agent {repeated} as a victim more than once, but victims must differ")


def give_births(engine: "Engine", parents: np.ndarray, victims: np.ndarray) -> np.ndarray:
    """Births now, all at once. Returns each parent's row, which is a former agent's if it was replaced too."""
    s = engine.s
    count = len(victims)
    if s.has_tree:
        migrants = count * bool(s.demes)
        if s.node_room - s.nodes <= count + migrants or s.mark_room - s.marks <= migrants:
            engine.prune()
            recording.widen_tree(s, count + migrants + 1)
    if s.log:
        recording.reserve_log(s, count)
    make_room(engine, count)
    held = np.empty((2, count), np.int32)
    heir = np.zeros(s.n, np.int32)
    if not lives.give_births(s.part(LifeState).address, parents, victims, held, heir):
        return parents
    formers = np.arange(s.n, s.n + count)
    return formers if count == s.n else np.where(heir[parents], formers, parents)

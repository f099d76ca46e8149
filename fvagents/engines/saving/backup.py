"""Going back to an earlier state: of an engine, or only of its random streams."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING

from fvagents.engines import individuals
from fvagents.state import schedule
from fvagents.state.random import Position

if TYPE_CHECKING:
    from fvagents.engines.engine import Engine


def mark_streams(engine: "Engine", with_own: bool = True) -> Callable[[], None]:
    """Returns a function that puts the engine's random streams back to where they are now."""
    position = Position(engine.s) if with_own else None
    effect_batches = engine.effect_batches
    generators = {purpose: (rng, rng.bit_generator.state) for purpose, rng in engine.generators.items()}

    def put_back() -> None:
        if position is not None:
            position.put_back(engine.s)
        engine.effect_batches = effect_batches
        engine.generators = {purpose: rng for purpose, (rng, _) in generators.items()}
        for rng, state in generators.values():
            rng.bit_generator.state = state

    return put_back


class Backup:
    """An engine as it is now. It shares the arrays that are only appended to."""

    def __init__(self, engine: "Engine") -> None:
        s = engine.s
        self._records = [(record, type(record)()) for record in s.records]
        for record, saved in self._records:
            is_idle = record is s and not s.size
            saved.assign(record, record.shared | set(schedule.COLUMNS) if is_idle else record.shared)
        self._attributes = vars(engine) | {"codebook": copy.copy(engine.codebook)}
        # The engine's own stream is a part of the state.
        self._put_streams_back = mark_streams(engine, with_own=False)

    def detach(self) -> None:
        """Take a copy of the shared arrays that are about to be pruned in place."""
        for record, saved in self._records:
            saved.detach(x for x in record.pruned if saved.has(x) and getattr(saved, x) is getattr(record, x))

    def put_back(self, engine: "Engine") -> None:
        """Make the engine what it was, its random streams included. This uses the backup up."""
        s = engine.s
        vars(engine).update(self._attributes, _census=None, _deme_census={})
        for record, saved in self._records:
            record.assign(saved, shared=vars(saved))
        if engine.layout is not None:
            individuals.follow_rows(engine)
        if not s.size:
            # The empty schedule is shared, and may name agents of a larger population that is now undone.
            for column in (s.victims, s.parents, s.partners):
                column[: schedule.BLOCK] = 0
        self._put_streams_back()

"""Where a genealogy gets its arrays from."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

from fvagents._support.interrupts import interrupts
from fvagents.engines import individuals
from fvagents.engines.engine import Engine
from fvagents.forces.brownian import with_tip_types
from fvagents.state import recording
from fvagents.state.ancestry import Ancestry, EventLog


class Source:
    """An engine's record of ancestry."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.log_start: Ancestry | None = None
        self.start_levels: np.ndarray | None = None
        #: The lasting numbers of the agents of time 0, by serial, where they may differ from that.
        self.founders: np.ndarray | None = None
        self._latest: tuple[tuple[Any, ...], Ancestry] | None = None
        self._samples = 0
        self._last_draw = (0.0, 0)

    def start_log(self) -> None:
        self.log_start = self.ancestry()
        self.start_levels = None if self.engine.levels is None else self.engine.levels.copy()
        recording.start_log(self.engine.s)

    def ancestry(self) -> Ancestry:
        """The tree now: the same object until something happens."""
        engine, s = self.engine, self.engine.s
        # The founders' traits count as those of their birth, and may still be set.
        traits = engine.rows[: s.n].tobytes() if s.t == 0 and engine.layout and engine.keeps else None
        moment = (s.t, s.births, s.changes, self._samples, traits)
        if self._latest is None or self._latest[0] != moment:
            engine.prune()
            tree = Ancestry.of(s, copy.copy(engine.codebook), engine.model._deme_names)
            if engine.model._diffuses:
                homes = np.repeat(np.arange(len(engine.sizes), dtype=np.int32), engine.sizes)
                tree = with_tip_types(tree, s.code[s.allele_of[: s.n]], homes)
            self._latest = moment, tree
        return self._latest[1]

    def log(self) -> EventLog | None:
        """Every event so far, if that is recorded."""
        if self.log_start is None:
            return None
        log = self.engine.s.part(recording.LogState)
        columns = {name: getattr(log, name)[: log.size] for name in recording.LOG_COLUMNS}
        if (identities := self.engine.identities) is not None:
            columns |= {"homes": log.homes[:], "living": identities[:]}
        for column in columns.values():
            column.setflags(write=False)
        return EventLog(self.log_start, self.start_levels, codebook=copy.copy(self.engine.codebook), **columns)

    def remember(self, agents: Iterable[int]) -> None:
        """Keep these agents, as they are now, in the tree for good."""
        with interrupts:
            engine, new = self.engine, []
            try:
                for agent in agents:
                    engine.make_room()
                    nodes = engine.s.nodes
                    recording.record_sample(engine.s.address, agent)
                    new += [agent] * (engine.s.nodes - nodes)
                    self._samples += 1
            finally:
                if engine.layout is not None:
                    individuals.remember(engine, new)

    def next_draw(self) -> tuple[float, int]:
        """A key for the next random sample, counted afresh at each time."""
        (time, count), now = self._last_draw, self.engine.t
        self._last_draw = now, count + 1 if time == now else 1
        return self._last_draw

    def snapshot(self) -> dict[str, Any]:
        state: dict[str, Any] = {"last_sample": self._last_draw}
        if (start := self.log_start) is not None:
            tree = {name: value for name, value in vars(start).items() if name != "codebook"}
            state["founders"] = self.founders
            state["log_start"] = tree, start.codebook.boxed, start.codebook.whole_floats, self.start_levels
        return state

    def restore(self, state: dict[str, Any]) -> None:
        self._last_draw = tuple(state.get("last_sample", self._last_draw))
        if "log_start" in state:
            self.founders = state.get("founders")
            codebook = self.engine.model._codebook()
            tree, boxed, codebook.whole_floats, self.start_levels = state["log_start"]
            codebook.hold(dict(boxed))
            self.log_start = Ancestry(**tree, codebook=codebook)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_latest": None}

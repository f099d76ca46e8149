"""All that depends on the version of Mesa, or on its private parts. It serves Mesa 3.3, 3.4, 3.5 and 4."""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import mesa

from fvagents._support.interrupts import interrupts
from fvagents.state.random import derive

#: What Mesa keeps in an agent's `__dict__`. It says where the agent is, and so is not passed on at a birth.
AGENT_ATTRIBUTES = ("model", "unique_id", "pos", "_mesa_cell", "current_action")


class MesaModel(mesa.Model):
    """A Mesa model that behaves alike under every version."""

    def _start_mesa(self, root_seed: int) -> None:
        seed = int.from_bytes(derive(root_seed, "mesa", 8))
        super().__init__(rng=seed)
        if not hasattr(self, "steps"):
            # Mesa 4 seeds `random` in another way than Mesa 3.
            self.random.seed(seed)

    def register_agent(self, agent: mesa.Agent) -> None:
        """From Mesa 3.4 registering numbers an agent, also one that has its number already."""
        number = agent.unique_id
        super().register_agent(agent)
        agent.unique_id = number or agent.unique_id

    def _advance_time(self, until: float) -> None:
        """From Mesa 3.5 each step schedules the next, so one that raised or was interrupted would be the last."""
        end = -math.inf
        while end < until:
            end = min(until, math.floor(self.time) + 1.0)
            with interrupts:
                next_step = self._default_schedule._current_event
                if next_step is not None and next_step.time <= self.time:
                    _schedule_next_step(self)
                super()._advance_time(end)


class MesaCollector(mesa.DataCollector):
    """A Mesa collector whose rows can be added and read directly."""

    def add_step(self, step: int, columns: Sequence[Sequence[Any]], ids: Sequence[int] = ()) -> None:
        """Count a step, and keep its columns of the agents' values if there are any. By default ids count from 1."""
        if columns:
            n = len(columns[0])
            self._agent_records[step] = list(zip([step] * n, ids or range(1, n + 1), *columns, strict=True))
        # From Mesa 3.5, batch_run finds the rows by this list.
        getattr(self, "_collection_steps", []).append(step)


def agent_columns(collector: mesa.DataCollector, last_steps: int = 0) -> tuple[list[int], dict[str, list[Any]]]:
    """The number of agents at each step, and their values by column, for the last steps or else for all."""
    steps = [*collector._agent_records.values()][-last_steps:]
    rows = [row for step in steps for row in step]
    columns = {name: [*map(itemgetter(place), rows)] for place, name in enumerate(collector.agent_reporters, start=2)}
    return [*map(len, steps)], columns


def collector_marks(collector: mesa.DataCollector) -> list[tuple[Any, int]]:
    """The lists and dictionaries that a collector adds to, with their lengths now, for `cut_back`."""
    columns = [column for table in collector.tables.values() for column in table.values()]
    records = [getattr(collector, name, []) for name in ("_agent_records", "_agenttype_records", "_collection_steps")]
    return [(rows, len(rows)) for rows in (*collector.model_vars.values(), *columns, *records)]


def cut_back(marks: list[tuple[Any, int]]) -> None:
    """Drop all that has been collected since these marks were taken."""
    for rows, length in marks:
        while len(rows) > length:
            rows.popitem() if isinstance(rows, dict) else rows.pop()


def agent_ids(collector: mesa.DataCollector) -> list[int]:
    """The `unique_id` of every row of the agents' table."""
    return [row[1] for step in collector._agent_records.values() for row in step]


def counters(model: mesa.Model) -> tuple[int, float]:
    """Mesa's count of steps, and its time."""
    steps, time = getattr(model, "steps", None), getattr(model, "time", None)
    return int(model.time if steps is None else steps), model.steps if time is None else time


def set_counters(model: mesa.Model, steps: int, time: float) -> None:
    if hasattr(model, "steps"):
        model.steps = steps
    if hasattr(model, "time"):
        model.time = float(time)
    if hasattr(model, "_default_schedule"):
        model._default_schedule._current_event.cancel()
        _schedule_next_step(model)


def has_scheduled_events(model: mesa.Model) -> bool:
    """Whether anything but the next step is scheduled with Mesa."""
    return len(getattr(model, "_event_list", ())) > 1


def forget_numbering(model: mesa.Model) -> None:
    """Mesa 3.3 counts each model's agents in a global table, which would keep the model alive for ever."""
    getattr(mesa.Agent, "_ids", {}).pop(model, None)


def place_of(agent: mesa.Agent) -> str | None:
    """The name of an attribute that ties this agent to one of Mesa's spaces or actions, if it has one."""
    names = {"_mesa_cell": "cell", "current_action": "current_action"}
    if hasattr(type(agent), "_mesa_index"):
        names["space"] = "space"
    return next((public for name, public in names.items() if getattr(agent, name, None) is not None), None)


def is_spatial(agent_class: type) -> bool:
    """Whether this is one of Mesa's agents that live in cells or in a continuous space."""
    return any(base.__module__.startswith("mesa.") and "space" in base.__module__ for base in agent_class.__mro__)


def leave_space(agent: Any) -> None:
    """Take an agent out of the Mesa space that it is in, if any."""
    if place_of(agent) == "space":
        agent.space._remove_agent(agent)
    elif (cell := getattr(agent, "_mesa_cell", None)) is not None:
        cell.remove_agent(agent)
        agent._mesa_cell = None
    elif (space := _classic_space_of(agent)) is not None:
        space.remove_agent(agent)


def join_space(agent: Any, neighbour: Any) -> None:
    """Put an agent that has no place where its neighbour is, if there is room."""
    if place_of(neighbour) == "space":
        if not hasattr(agent, "space"):
            agent.space = neighbour.space
            agent.space._add_agent(agent)
            agent.position = neighbour.position
    elif (cell := getattr(neighbour, "_mesa_cell", None)) is not None:
        if agent._mesa_cell is None and not cell.is_full:
            agent.cell = cell
    elif agent.pos is None and neighbour.pos is not None:
        if (space := _classic_space_of(neighbour)) is None:
            agent.pos = neighbour.pos
        elif not isinstance(space, mesa.space.SingleGrid):
            space.place_agent(agent, neighbour.pos)


def is_continuous_space(value: Any) -> bool:
    return hasattr(type(value), "_add_agent") and hasattr(value, "_agent_positions")


def reconnect_space(space: Any) -> None:
    """Mend what a continuous space loses when its attributes are put back: a view, and its agents' rows."""
    space.agent_positions = space._agent_positions[: space._n_agents]
    for row, agent in enumerate(space.active_agents):
        agent._mesa_index = row


def _classic_space_of(agent: Any) -> Any:
    """An agent does not know its space of `mesa.space`, which is by custom an attribute of the model."""
    spaces = () if agent.pos is None else vars(agent.model).values()
    return next((space for space in spaces if hasattr(space, "place_agent")), None)


def _schedule_next_step(model: mesa.Model) -> None:
    """From Mesa 3.5 a step is an event, scheduled for the next whole time."""
    model._default_schedule._schedule_next(math.floor(model.time) + 1.0)

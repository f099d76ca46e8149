"""The Mesa model behind the explorer: the run that the page's controls make, and its pace."""

import dataclasses
import hashlib
import math
import re
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Literal

import mesa
from matplotlib.figure import Figure

from fvagents._support.errors import InputError
from fvagents.agents.population import Population, simulation_of
from fvagents.model.stops import Reaches
from fvagents.viz import figures, panels, style
from fvagents.viz.controls import NEUTRAL, PACES, Choices, Controls
from fvagents.viz.subject import Subject

# In seconds: how long a run goes on between two pictures.
_LONGEST_FRAME = 1.0
# How long it is tried out to learn its length.
_LONGEST_REHEARSAL = 4.0
#: How long the page waits for a step before it says that it is busy.
PATIENCE = 0.5
_ENDINGS = {
    "until": "The run has ended.",
    "stop": "The stop rule is met, and the run has ended.",
    "fixation": "One type is fixed, and the run has ended.",
    "reached": "The frequency is reached, and the run has ended.",
    "out_of_reach": "The frequency is out of reach, and the run has ended.",
}


@dataclasses.dataclass(eq=False)
class Tab:
    """What lasts from one run to the next in a browser's tab. The defaults serve where there is no browser."""

    controls: Controls
    choices: Choices
    #: It is "away" while its connection is lost, from which it may come back.
    state: Callable[[], Literal["open", "away", "closed"]] = lambda: "open"
    #: Whether it is Play that asks for a step.
    is_playing: Callable[[], bool] = bool
    redraw: Callable[[], object] = bool
    is_being_drawn: Callable[[], bool] = bool
    #: The seconds for which `step` waits, after which the work goes on without it.
    patience: float | None = None
    shown: "Exploration | None" = None


class Exploration(mesa.Model):
    """A run with its pictures, or the `problem` that keeps the choices from making one.

    The run is read from `toml`, the very text that the page offers, so `fvagents run` on that text repeats it.
    """

    def __init__(self, tab: Tab) -> None:
        super().__init__()
        tab.shown = self
        self._tab = tab
        self._choices = tab.choices
        # A thread of its own takes the steps, so that the page still listens. It holds the lock meanwhile.
        self._worker: threading.Thread | None = None
        self._lock = threading.Lock()
        self._busy_since = math.inf
        self._is_searching = False
        self._player: threading.Thread | None = None
        self._steps_owed = self._paced_at = 0.0
        self._pictures: list[tuple[str, bytes]] = []
        self._pictured: object = None
        self.population: Population | None = None
        self.toml = self.summary = self.problem = self._state = self._ending = ""
        try:
            self.toml, self.chosen, self.population = tab.controls.start(tab.choices)
        except Exception as error:
            self.problem = self._refusal(error, self._can_start)
        else:
            self.summary = f"{figures.describe(self._look())}. {self._goal()}"

    @property
    def file_name(self) -> str:
        """A name for `toml` that needs no quoting, and that no other run's file has."""
        stem = "-".join(re.findall(r"[A-Za-z0-9_]+", self._tab.controls.name))[:24] or "scenario"
        return f"{stem}-{hashlib.sha256(self.toml.encode()).hexdigest()[:6]}.toml"

    # Running

    def step(self) -> None:
        """Take one step of the run, once the page can show it. Under Play, take as many as keep the chosen pace."""
        tab = self._tab
        # Mesa plays for as long as the model runs, in a thread that outlives its page and that Ctrl-C would wait for.
        while tab.state() == "away" and threading.main_thread().is_alive():
            time.sleep(0.2)
        # A thread draws the page for as long as it changes, so more steps could keep the controls' thread busy.
        while tab.is_being_drawn():
            time.sleep(0.01)
        if not (self._is_over() or (self._worker and self._worker.is_alive())):
            player = threading.current_thread() if tab.is_playing() else None
            self._worker = threading.Thread(target=self._take_steps, args=[player], daemon=True)
            self._worker.start()
        if self._worker:
            self._worker.join(tab.patience)
        # A run that has been replaced must not end the play of the one that follows it.
        self.running = not self._is_over() or tab.shown is not self

    def _is_over(self) -> bool:
        is_gone = self._tab.state() == "closed" or not threading.main_thread().is_alive()
        return bool(is_gone or self._tab.shown is not self or self.problem or self._ending)

    def _take_steps(self, player: threading.Thread | None) -> None:
        population = self.population
        assert population is not None
        with self._lock:
            self._is_searching = self.chosen.surviving is not None and not simulation_of(population).conditions
            self._busy_since = time.monotonic()
            try:
                if steps := self._steps_due(player):
                    self._ending = self._advance(population, steps, _LONGEST_FRAME)
                    self._look()
            except Exception as error:
                self.problem = self._refusal(error, lambda _: False)
            self._busy_since = math.inf
            if self._is_searching:
                # The time of a search is worth no steps.
                self._paced_at = time.monotonic()
        self._tab.redraw()

    def _advance(self, population: Population, steps: float, seconds: float, limit: float = math.inf) -> str:
        """Go on for at most so many steps and seconds. If the run comes to its end, say how.

        Under `surviving` a step may wait for a try that succeeds. That ends after `limit` seconds, or with the page.
        """
        scenario = self.chosen
        start = redrawn = time.monotonic()
        plain_step = population.step

        def count(population: Population) -> None:
            nonlocal steps
            steps -= 1
            if steps < 1 or time.monotonic() > start + seconds:
                population.running = False

        def watched_step() -> None:
            nonlocal redrawn
            if time.monotonic() > start + limit or self._is_over():
                raise InputError("the search was given up")
            if time.monotonic() > redrawn + PATIENCE:
                self._tab.redraw()
                redrawn = time.monotonic()
            plain_step()

        if scenario.surviving is not None:
            population.step = watched_step  # type: ignore[method-assign]
        try:
            scenario.run(population, count)
        finally:
            population.step = plain_step  # type: ignore[method-assign]
        return _ENDINGS.get(population.stopped_by or "", _ENDINGS["until"] if population.t >= self._until else "")

    @property
    def _until(self) -> float:
        return math.inf if self.chosen.until is None else self.chosen.model._time("until", self.chosen.until)

    def _steps_due(self, player: threading.Thread | None) -> float:
        """The steps that the time since the last picture is worth."""
        if player is None or (seconds := PACES[self._tab.choices["pace"]]) is None:
            return 1
        rate = self._length / seconds
        if rate == math.inf:
            return rate
        now = time.monotonic()
        # Each press of Play starts a thread of its own, and a pause is worth no steps.
        if self._player is player:
            self._steps_owed += rate * min(now - self._paced_at, 5 * _LONGEST_FRAME)
        else:
            self._steps_owed = 1
        steps, self._steps_owed = divmod(self._steps_owed, 1)
        self._player = player
        self._paced_at = now
        return steps

    @cached_property
    def _length(self) -> float:
        """The number of steps in the whole run. Under a stop rule, only making the run can tell."""
        if self.chosen.stop is not None:
            *_, rehearsal = self._tab.controls.start(self._choices)
            # An error is reported when the run itself meets it.
            with suppress(InputError):
                if self._advance(rehearsal, math.inf, _LONGEST_REHEARSAL, _LONGEST_REHEARSAL):
                    return rehearsal.t / rehearsal.dt
        return self._until / self.chosen.model._time("dt", self.chosen.dt)

    # Showing

    def _look(self) -> Subject:
        assert self.population is not None
        subject = self._subject = Subject(self.population)
        self._state = f"At {subject.moment()}: {style.counted(self.population.k, 'type')}."
        return subject

    def status(self) -> str:
        """The present state, in one line."""
        seconds = time.monotonic() - self._busy_since
        if self._is_searching and seconds > PATIENCE:
            search = f"Searching for a run in which “{style.name_of(self.chosen.surviving)}” survives"
            return f"{search}: {seconds:.0f} s so far. Reset, or any change, ends the search."
        return f"{self._state} {'Working…' if seconds > 2 * _LONGEST_FRAME else self._ending}".strip()

    def pictures(self) -> list[tuple[str, bytes]]:
        """The title and the PNG of each of the four plots. While steps are being taken they are the last ones."""
        view = self._subject, self._tab.choices.get("trait")
        if view != self._pictured and self._lock.acquire(blocking=False):
            try:
                self._pictures = [(x.axes[0].get_title("left"), figures.as_png(x)) for x in self.tiles()]
                self._pictured = view
            finally:
                self._lock.release()
        return self._pictures

    def tiles(self) -> list[Figure]:
        """The four plots, each as a figure."""
        if self._tab.controls.agent_class is None:
            return [*map(figures.tile, panels.of_scenario(self._subject, self._neutral))]
        return [*map(figures.tile, panels.of_own_agents(self._subject, self._tab.choices.get("trait")))]

    @cached_property
    def _neutral(self) -> Population | None:
        """Under selection, the same population without it, and without the conditions on its end."""
        if self._choices["selection"] == NEUTRAL:
            return None
        scenario = self._tab.controls.scenario(self._choices | {"selection": NEUTRAL, "engine": "auto"})
        return dataclasses.replace(scenario, genealogy=None, collect=["frequencies"], collect_agents=[]).population()

    def _goal(self) -> str:
        stop = self.chosen.stop
        ends = [] if self.chosen.until is None else ["the present"]
        if (until := self._choices["until"]) is not None:
            ends = [f"{'generation' if self._tab.controls.in_generations else 't ='} {until:,.10g}"]
        if isinstance(stop, Reaches):
            where = "" if stop.deme is None else f" in “{style.name_of(stop.deme)}”"
            ends.append(f"“{style.name_of(stop.type)}” reaches the frequency {stop.frequency:g}{where}")
        elif stop is not None:
            ends.append("one type is fixed" if stop == "fixation" else "the stop rule is met")
        survivor = self.chosen.surviving
        condition = "" if survivor is None else f", given that “{style.name_of(survivor)}” survives"
        return f"It runs until {', or until '.join(ends)}{condition}."

    def _can_start(self, choices: Choices) -> bool:
        with suppress(Exception):
            return bool(self._tab.controls.start(choices))
        return False

    def _refusal(self, error: Exception, can_run: Callable[[Choices], bool]) -> str:
        """Why the choices cannot run, and each move of one control that has been tried and mends that."""
        controls = self._tab.controls
        choices = self._choices
        cause = str(error)
        if not isinstance(error, InputError):
            # It comes from the user's own code.
            traceback.print_exception(error)
            cause = f"{type(error).__name__}: {error}"
        if not (moves := controls.moves(choices)):
            return cause
        back = [(name, controls.first[name]) for name in controls.moved(choices)]
        others = [move for move in (("selection", NEUTRAL), ("engine", "auto")) if move not in back]
        remedies = [
            controls.words(name, value, "to")
            for name, value in back + others
            if controls.acts(name, choices) and choices[name] != value and can_run(choices | {name: value})
        ]
        advice = f"Set {', or '.join(remedies)}" if remedies else f"Try other values than {moves}, or “Undo changes”"
        # The error's own remedy is meant for Python or a scenario's file.
        return f"{re.split(r'; |[.] ', cause)[0]}. {advice}"

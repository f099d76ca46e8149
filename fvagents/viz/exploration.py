"""The Mesa model behind the explorer: the run of the scenario that the page's controls make."""

import hashlib
import math
import re
import threading
import time
import tomllib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

import mesa
from matplotlib.figure import Figure

from fvagents._support.errors import InputError
from fvagents.agents.population import Population, check_run
from fvagents.scenarios.files import as_toml
from fvagents.scenarios.scenario import Scenario
from fvagents.viz import figures, style, tiles, wording
from fvagents.viz.choices import NEUTRAL, PACES, Choices, entries_of
from fvagents.viz.subject import Subject

#: A page is "away" while its connection is lost, from which it may come back.
PageState = Literal["open", "away", "closed"]

# In seconds: how long a run goes on between two pictures, is tried out to learn its length, and looks for a survivor.
_LONGEST_FRAME, _LONGEST_REHEARSAL, _LONGEST_SEARCH = 1.0, 4.0, 30.0
_ENDINGS = {
    "until": "The run has ended.",
    "fixation": "One type is fixed, and the run has ended.",
    "reached": "The frequency is reached, and the run has ended.",
    "out_of_reach": "The frequency is out of reach, and the run has ended.",
}


class Exploration(mesa.Model):
    """A scenario's run with its pictures, or the `problem` that keeps the choices from making one.

    The run is read from `toml`, the very text that the page offers, so `fvagents run` on that text repeats it.

    Args:
        page: The `"base"` scenario and the `"choices"`. It may also hold the scenario's `"name"`; `"drawing"`, a lock
            that is taken while the page is drawn; `"state"`, a function that gives its `PageState`; and `"playing"`,
            one that says whether Play is asking for a step. Mesa's Reset button passes it again.
    """

    def __init__(self, page: dict[str, Any]) -> None:
        super().__init__()
        # Mesa steps in one thread while the page may draw in another.
        self._lock = threading.Lock()
        self._page, self._drawing = page, page.get("drawing") or threading.Lock()
        self._page_state: Callable[[], PageState] = page.get("state", lambda: "open")
        page["shown"] = self
        self._base: Scenario = page["base"]
        self._choices: Choices = page["choices"]
        self._name: str = page.get("name", "scenario")
        self._colours: dict[Any, str] = {}
        self._subject: Subject | None = None
        self._pictures: list[tuple[str, bytes]] = []
        self._player: threading.Thread | None = None
        self._steps_owed = self._paced_at = 0.0
        self.population: Population | None = None
        self.toml = self.summary = self.problem = self.ending = ""
        try:
            self.toml, self.chosen, self.population = self._start(self._choices)
            self.summary = wording.summary(self.chosen, self._base, self._choices)
        except InputError as error:
            self.problem = wording.refusal(error, self._base, self._choices, self._can_run)

    def _start(self, choices: Choices) -> tuple[str, Scenario, Population]:
        entries = entries_of(self._base, choices)
        if moves := wording.moves(self._base, choices):
            # The old description may no longer be true.
            entries["description"] = f"{self._name}, with {moves}"
        text = as_toml(entries)
        scenario = Scenario.of(tomllib.loads(text))
        if scenario.until is None and scenario.stop is None:
            raise InputError("the run needs an end")
        population = scenario.population()
        check_run(population, scenario.until, scenario.stop, scenario.surviving)
        return text, scenario, population

    def _can_run(self, choices: Choices) -> bool:
        try:
            self._start(choices)
        except InputError:
            return False
        return True

    @property
    def file_name(self) -> str:
        """A name for `toml` that needs no quoting, and that no other run's file has."""
        stem = "-".join(re.findall(r"[A-Za-z0-9_]+", self._name))[:24] or "scenario"
        return f"{stem}-{hashlib.sha256(self.toml.encode()).hexdigest()[:6]}.toml"

    # Running

    def step(self) -> None:
        """Take one step of the run, once the page can show it. Under Play, take as many as keep the chosen pace."""
        # Mesa plays for as long as the model runs, in a thread that outlives its page and that Ctrl-C would wait for.
        while self._page_state() == "away" and threading.main_thread().is_alive():
            time.sleep(0.2)
        if not (self._is_abandoned() or self.problem or self.ending):
            self._take_steps()
        # A run that has been replaced must not end the play of the one that follows it.
        is_replaced = self._page["shown"] is not self
        self.running = is_replaced or not (self._is_abandoned() or self.problem or self.ending)

    def _take_steps(self) -> None:
        # A step makes the page start its drawing again, so steps that did not wait would keep it from ever ending.
        if self._drawing.acquire(timeout=30):
            self._drawing.release()
        steps = self._steps_due() if self._page.get("playing", bool)() else 1
        if not steps:
            return
        with self._lock:
            assert self.population is not None
            self._subject, self._pictures = None, []
            try:
                self.ending = self._advance(self.population, steps, _LONGEST_FRAME, _LONGEST_SEARCH)
            except InputError as error:
                self.problem = wording.refusal(error, self._base, self._choices, lambda _: False)

    def _is_abandoned(self) -> bool:
        is_gone = self._page_state() == "closed" or not threading.main_thread().is_alive()
        return is_gone or self._page["shown"] is not self

    def _advance(self, population: Population, steps: float, seconds: float, patience: float) -> str:
        """Go on for at most so many steps and seconds. If the run comes to its end, say how.

        Under `surviving` the first step waits for a try that succeeds. None may ever do so, so that wait is cut off
        after `patience` seconds.
        """
        scenario, start, plain_step = self.chosen, time.monotonic(), population.step

        def count(population: Population) -> None:
            nonlocal steps
            steps -= 1
            if steps < 1 or time.monotonic() > start + seconds:
                population.running = False

        def patient_step() -> None:
            if time.monotonic() > start + patience or self._is_abandoned():
                raise InputError(
                    f"no try in which {scenario.surviving!r:.40} survives came to its end within {patience:g} seconds; "
                    "fvagents run has no such limit"
                )
            plain_step()

        if scenario.surviving is not None:
            population.step = patient_step  # type: ignore[method-assign]
        try:
            scenario.run(population, count)
        finally:
            population.step = plain_step  # type: ignore[method-assign]
        is_at_end = scenario.until is not None and population.t >= scenario.model.time("until", scenario.until)
        return _ENDINGS.get(population.stopped_by or "", _ENDINGS["until"] * is_at_end)

    def _steps_due(self) -> float:
        """The steps that the time since the last picture is worth."""
        if (seconds := PACES[self._page["choices"].pace]) is None:
            return 1
        rate = self._length / seconds
        if rate == math.inf:
            return rate
        # Each press of Play starts a thread of its own, and a pause is worth no steps.
        if self._player is not threading.current_thread():
            self._player, self._paced_at, self._steps_owed = threading.current_thread(), time.monotonic(), 1
        now = time.monotonic()
        self._steps_owed += rate * min(now - self._paced_at, 5 * _LONGEST_FRAME)
        steps, self._steps_owed = divmod(self._steps_owed, 1)
        self._paced_at = now
        return steps

    @cached_property
    def _length(self) -> float:
        """The number of steps in the whole run. Under a stop rule, only making the run can tell."""
        scenario, model = self.chosen, self.chosen.model
        if scenario.stop is not None:
            rehearsal = scenario.population()
            # An error is reported when the run itself meets it.
            with suppress(InputError):
                if self._advance(rehearsal, math.inf, _LONGEST_REHEARSAL, _LONGEST_REHEARSAL):
                    return rehearsal.t / rehearsal.dt
        until = math.inf if scenario.until is None else model.time("until", scenario.until)
        return until / model.time("dt", scenario.dt)

    # Showing

    def status(self) -> str:
        """The present state, in one line."""
        with self._lock:
            subject = self._now()
            types = style.counted(subject.measure.k, "type")
            return f"At {subject.moment(subject.times[-1])}: {types}. {self.ending}".strip()

    def pictures(self) -> list[tuple[str, bytes]]:
        """The title and the PNG of each of the four plots."""
        with self._lock:
            if not self._pictures:
                self._pictures = [(x.axes[0].get_title("left"), figures.as_png(x)) for x in self.tiles()]
            return self._pictures

    def tiles(self) -> list[Figure]:
        """The four plots, each as a figure."""
        return tiles.of(self._now(), self._neutral)

    @cached_property
    def _neutral(self) -> Population | None:
        """Under selection, the same population without it, and without the conditions on its end."""
        if self._choices.selection == NEUTRAL:
            return None
        entries = entries_of(self._base, self._choices.changed(selection=NEUTRAL, engine="auto"))
        unwatched = {"genealogy": None, "export": [], "collect": ["frequencies"], "collect_agents": []}
        return Scenario.of(entries | unwatched).population()

    def _now(self) -> Subject:
        if self._subject is None:
            assert self.population is not None
            self._subject = Subject(self.population, colours=self._colours)
        return self._subject

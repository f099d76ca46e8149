"""Setting the hooks by which the event loop calls users' code, whether that is compiled or not.

Both go by the same hooks in the same order, which is why taking `compiled` away leaves a run as it is.
"""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fvagents._support import checks
from fvagents._support.compiled import kernel, plug_in
from fvagents._support.errors import InputError
from fvagents._support.interrupts import interrupts
from fvagents._support.values import is_compiled, own_functions
from fvagents.engines import answers, individuals, readings
from fvagents.engines.answers import Listener
from fvagents.engines.forward import events, lives
from fvagents.engines.forward.lives import LifeState
from fvagents.forces.mutation import KernelMutation
from fvagents.forces.selection import Selection
from fvagents.forces.weights import SelectionState
from fvagents.model.changes import ROUNDING
from fvagents.policies.base import Policy, ProposalState
from fvagents.policies.graph.parents import GraphState, set_local
from fvagents.policies.graph.policy import OnGraph
from fvagents.state import kinds, random
from fvagents.state.machine import call, call_python, call_python_for_real
from fvagents.state.record import NO_CODE, NO_HOOK
from fvagents.state.struct import Hook

if TYPE_CHECKING:
    from fvagents.engines.compiling.bindings import Bindings
    from fvagents.engines.engine import Engine

# The work of an event that calls users' code is not known. Counting it so pauses the loop often enough.
_COST_OF_COMPILED_CODE = 64
_COST_OF_PYTHON = 4096
_STEPS_BETWEEN_PAUSES = 2**16


@plug_in
def _to_python(address: int, one: int, other: int) -> int:
    return call_python(address, one, other)


@plug_in
def _to_python_for_real(address: int, agent: int, code: int, partners_code: int) -> float:
    return call_python_for_real(address, agent)


@kernel
def _call(function: int, record: int) -> int:
    return call((function, record), 0, 0)


class Calls:
    """The hooks into users' code for one stretch of time. It keeps alive what they point to."""

    def __init__(self, engine: "Engine", listener: Listener | None) -> None:
        self._engine = engine
        self._listener: Any = listener
        self._functions: list[Callable[..., Any]] = []
        self._is_bound = False
        self._event_cost = 0
        self._own_hooks: dict[object, Hook] = {}
        #: By name, each thing that happens at fixed times: its period and what it does.
        self._ticks: dict[str, tuple[float, Callable[[], None]]] = {}
        self.next_tick = math.inf
        self._loop_takes_steps = False

    def install(self) -> None:
        engine, listener = self._engine, self._listener
        model = engine.model
        for selection, w in zip(engine.selections, engine.weights, strict=True):
            if selection is not None:
                self._ask_strengths(selection, w)
        if isinstance(model.mutation, KernelMutation) and is_compiled(model.mutation.function):
            self._ask_mutants(model.mutation.function)
        if listener is not None:
            self._reads_rate = model.policy.every is None and type(model.policy).rate is not Policy.rate
            self._tell_agents()
            if model.policy._in_python:
                self._ask_policy(model.policy)
            if "step" in listener.hooks:
                self._tell_steps()
            self._plan_tick()
            if GraphState in engine.s.parts:
                set_local(engine.s.part(GraphState), self._births_are_local())
        engine.s.event_cost = max(engine.s.event_cost, self._event_cost, _COST_OF_COMPILED_CODE * self._is_bound)
        if self._is_bound and listener is not None:
            listener.check_none_has(self._bindings.agent_parameters)

    def advance(self, until: float) -> int:
        """As `events.advance`, up to the next tick at most. It also makes a policy's several births."""
        if self._loop_takes_steps and self.next_tick < until:
            return self._advance_with_steps(until)
        reason = self.run(events.advance, self._engine.s.address, min(until, self.next_tick))
        if reason != kinds.MANY_BIRTHS:
            return reason
        self._make_births(self._engine.s.part(ProposalState).choice)
        self._after_acting()
        return kinds.PAUSED

    def _advance_with_steps(self, until: float) -> int:
        """The last round before `until` is left to `tick`, and so is one now and then, for Ctrl-C to be heard."""
        engine = self._engine
        life = self._life
        first = life.round = round(self.next_tick / life.period)
        life.end_round = int(min(until / life.period * (1 - ROUNDING), first + _STEPS_BETWEEN_PAUSES // engine.n))
        try:
            return self.run(events.advance, engine.s.address, self.next_tick)
        finally:
            life.end_round = 0
            if life.round > first:
                self._note_round(life.period * (life.round - 1))

    def run(self, compiled: Callable[..., Any], *arguments: Any) -> Any:
        """Call a kernel that may call users' compiled code."""
        if not self._is_bound:
            return compiled(*arguments)
        self._bindings.push()
        try:
            return compiled(*arguments)
        except (ArithmeticError, LookupError) as error:
            if error.__traceback__ is not None and error.__traceback__.tb_next is None:
                error.add_note("This happened in your compiled code. Take @fv.compiled away to see the line.")
            raise
        finally:
            self._bindings.pull()

    # Making hooks

    @cached_property
    def _bindings(self) -> "Bindings":
        from fvagents.engines.compiling.bindings import Bindings

        engine, listener, life = self._engine, self._listener, self._life
        self._is_bound = True
        if isinstance(engine.model._scheduler, OnGraph):
            life.edge_first, life.edge_end = engine.model._scheduler._neighbours(engine.n)
        owners = {} if listener is None else {"agent": listener.agent_class, "model": listener.population}
        return Bindings(engine, owners)

    @cached_property
    def _life(self) -> LifeState:
        engine = self._engine
        life = engine.s.part(LifeState)
        # Within a step, the record belongs to the engine's own calls.
        if engine.calls is self or not engine.is_stepping:
            life.ask_python = self._in_python(self._serve)
            life.kernel = NO_HOOK
            life.least_code, life.end_code = engine.codebook.limits or (-(2**63), 2**63 - 1)
        return life

    def _in_python(self, function: Callable[..., Any], entry: Any = _to_python) -> Hook:
        def in_step_with_compiled_code(*numbers: int) -> Any:
            self._bindings.pull()
            try:
                return function(*numbers)
            finally:
                self._bindings.push()

        if function != self._serve:
            self._event_cost = _COST_OF_PYTHON
        has_agents = self._listener is not None
        is_shared = has_agents and (is_compiled(self._listener.agent_class) or is_compiled(self._engine.model.policy))
        self._functions.append(in_step_with_compiled_code if is_shared else function)
        return entry.address, id(self._functions[-1])

    def own_hook(self, name: str) -> Hook | None:
        """The compiled form of one of the agents' methods, if they have that and their class is compiled."""
        agent_class = self._listener.agent_class
        if name not in self._listener.hooks or not is_compiled(agent_class):
            return None
        if name not in self._own_hooks:
            self._own_hooks[name] = self._bindings.hook(name, own_functions(agent_class)[name])
        return self._own_hooks[name]

    def attribute_hook(self, selection: Selection) -> Hook | None:
        """The compiled form of the attribute that a selection goes by, if it is a trait or a compiled property."""
        agent_class, name = self._listener.agent_class, selection._strengths
        if not (is_compiled(agent_class) and hasattr(getattr(agent_class, name, None), "__get__")):
            return None
        key = name, selection._limits
        if key not in self._own_hooks:
            self._own_hooks[key] = self._bindings.hook("attribute", name, **_range_of(selection))
        return self._own_hooks[key]

    # Forces

    def _ask_strengths(self, selection: Selection, w: SelectionState) -> None:
        w.ask, w.by_agent = NO_HOOK, False
        if selection._by_attribute and self._listener is not None and self._listener.computes_strength:
            hook = self.attribute_hook(selection)
            w.by_agent = hook is not None
            w.ask = hook or self._in_python(self._reader(selection), _to_python_for_real)
        elif is_compiled(selection._strengths) and not (selection._by_frequency and self._engine.s.demes):
            role = "frequency-dependent" if selection._by_frequency else ("strength", "payoff")[selection._arity - 1]
            w.ask = self._bindings.hook(role, selection._strengths, **_range_of(selection))

    def _reader(self, selection: Selection) -> Callable[[int], float]:
        agents = self._listener.everyone()
        name = selection._strengths
        read = operator.attrgetter(name)
        low, high = _range_of(selection).values()

        def strength(agent: int) -> float:
            value = read(agents[agent])
            return value if type(value) is float and low <= value <= high else selection._checked(value, name)

        return strength

    def _ask_mutants(self, function: Callable[..., Any]) -> None:
        engine, life = self._engine, self._life
        limits = {"least_code": life.least_code, "end_code": life.end_code}
        life.kernel = self._bindings.hook("kernel", function, rng=engine.generator("types"), **limits)
        engine.s.decide_by(lives.decide_by_kernel.on(life), kinds.MUTATION)

    # Agents

    def _tell_agents(self) -> None:
        engine, listener = self._engine, self._listener
        s, hooks = engine.s, listener.hooks
        is_plain = not is_compiled(listener.agent_class)
        # Compiled code can change nothing that a function with only constants reads.
        self._follows = engine.follows_hooks and (is_plain or engine.constants is None)
        follows_births = self._reads_rate or (self._follows and not hooks.isdisjoint(("on_birth", "on_death")))
        is_read = listener.computes_strength or "on_death" in hooks
        needs_attributes = listener.has_attributes and ((is_plain and is_read) or engine.model.policy._in_python)
        in_python = follows_births or needs_attributes or (is_plain and "on_birth" in hooks)
        on_birth = self._in_python(self._birth_in_python()) if in_python else self.own_hook("on_birth")
        # Unless Python sees each birth anyway, the engine tracks who inherits from whom, and the agents catch up later.
        s.inheriting = listener.has_attributes and not in_python
        if s.inheriting and not s.has("heir_of"):
            s.heir_of = np.arange(s.n, dtype=np.int32)
        s.on_birth = on_birth or NO_HOOK
        s.on_death = s.on_change = s.play_watched = NO_HOOK
        if engine.layout is not None or (not in_python and (on_birth or is_read)):
            individuals.note_founders(engine)
            self._life.on_birth = s.on_birth
            s.on_birth = lives.follow_birth.on(self._life)
            self._life.has_objects = in_python and is_plain and bool(hooks) and engine.n > lives.MOST_IN_CACHE
            if self._life.has_objects:
                self._life.objects = listener.places_in_memory()
            if not (in_python or "on_death" in hooks or (is_plain and is_read)) and self._has_plain_copies():
                s.play_watched = lives.play.on(self._life)
        if "on_death" in hooks:
            s.on_death = self._method("on_death")
        if self._reads_rate or ("on_mutation" in hooks and (is_plain or self._follows)):
            s.on_change = self._in_python(self._changed)
        elif "on_mutation" in hooks:
            s.on_change = self.own_hook("on_mutation") or NO_HOOK

    def _births_are_local(self) -> bool:
        """Whether an update that draws a parent from everyone may keep the others' fitnesses over a birth."""
        engine = self._engine
        if not engine.weights[0].by_agent or self._event_cost or engine.model._diffuses:
            return False
        return self._bindings.is_local(engine.selections[0]._strengths)  # type: ignore[union-attr]

    def _has_plain_copies(self) -> bool:
        """Whether no policy or selection has more to do with a copy than `lives.play` does."""
        engine = self._engine
        s = engine.s
        is_plain = (s.demes or not s.open[0]) and not s.deciders[2 * kinds.COPY] and not engine.model.policy._in_python
        return bool(is_plain and (s.main_kind == kinds.COPY or (engine.compares and len(engine.selections) == 1)))

    def _method(self, name: str) -> Hook:
        """The hook for a method of the agents' that takes no arguments."""
        if hook := self.own_hook(name):
            return hook
        agents = self._listener.everyone()
        method = operator.methodcaller(name)
        signals = interrupts.pending

        def called(agent: int, _: int) -> bool:
            method(agents[agent])
            return bool(signals)

        return self._in_python(called)

    def _birth_in_python(self) -> Callable[[int, int], Any]:
        born = self._listener.birth_hook()
        if not (self._follows or self._reads_rate):
            return born

        def followed(child: int, parent: int) -> bool:
            born(child, parent)
            return self._after_hook()

        return followed

    def _changed(self, agent: int, counts: int) -> bool:
        engine = self._engine
        if counts and "on_mutation" in self._listener.hooks:
            self._listener.mutated(agent, engine.codebook.decode(engine.s.old_code))
            engine.prepare_comparisons()
        return self._after_hook()

    def _after_hook(self) -> bool:
        """Returns whether the loop must pause."""
        if self._follows:
            answers.after_hook(self._engine)
        # Within the agents' steps only compiled code comes here, and a new rate would give it a path of its own.
        if self._reads_rate and self._engine.is_playing:
            self._read_rate()
        return self._engine.answers_expire or bool(interrupts.pending)

    def _after_acting(self) -> None:
        self._engine.s.epoch += 1
        if not self._engine.weights[0].by_agent:
            readings.forget_strengths(self._engine)
        self._after_hook()

    def mutate(self, agent: int, code: int | None) -> None:
        """A mutation now, for `Individual.mutate`. Python has the parameters, as it is called from there."""
        self.run(lives.mutate_now, self._life.address, agent, NO_CODE if code is None else code)

    def call_for_each(self, hook: Hook, agents: np.ndarray, others: np.ndarray) -> None:
        self.run(lives.call_for_each, *hook, agents, others)

    def strengths(self, selection: Selection) -> np.ndarray | None:
        """Everyone's attribute that a selection goes by, if compiled code can give it and all are valid."""
        if (hook := self.attribute_hook(selection)) is None:
            return None
        strengths = np.empty(self._engine.n)
        self.run(lives.ask_everyone, *hook, strengths)
        return None if np.isnan(strengths).any() else strengths

    def _serve(self, reason: int, detail: int) -> int:
        """What compiled code needs of Python in the middle of users' code."""
        engine = self._engine
        if reason == kinds.ASK_MUTANT:
            return answers.mutant_of(engine, detail)
        if reason == kinds.ASK_FITNESS:
            return np.float64(self._listener.fitnesses.of(detail)).view(np.int64).item()
        if reason == kinds.RENEW_AGENT:
            self._listener.give_births(np.array([detail]), np.array([detail]))
        elif reason == kinds.REFUSE_TYPE:
            engine.codebook.check_codes(np.array([detail]), "the mutant")
        elif reason == kinds.REFUSE_TO_READ:
            raise InputError(
                f"compiled code has met the type {engine.codebook.decode(detail)!r:.200}, and reads types as they were "
                "at the step's start. For types that are not whole, give initial as floats, such as {0.0: n}"
            )
        else:
            answers.BY_REASON[reason](engine, self._listener)
        return NO_CODE

    def _tell_steps(self) -> None:
        engine = self._engine
        life = self._life
        life.period = engine.model._time("step_every", self._listener.agent_class.step_every, above=0)
        life.step = self._method("step")
        life.order = np.empty(engine.n, np.int32)
        life.order_key = int.from_bytes(random.derive(engine.seed, "steps", 8), signed=True)
        life.stepped = int(engine.last_ticks.get("stepped", 0))
        self._ticks = {"step": (life.period, self._step_agents)} | self._ticks
        has_python_work = self._event_cost or engine.follows_hooks or self._listener.has_attributes
        keeps_strengths = any(x._by_attribute for x in engine.model._selections) and not engine.weights[0].by_agent
        if not (has_python_work or keeps_strengths or engine.model.policy._in_python or engine.model._diffuses):
            self._loop_takes_steps = True
            engine.s.go_on = lives.take_round.on(life)

    def _step_agents(self) -> None:
        self._listener.settle()
        t = self._engine.last_ticks["step"]
        try:
            self.run(lives.step_all, self._life.address, t)
        finally:
            self._note_round(t)

    def _note_round(self, t: float) -> None:
        """A round that an exception has cut short is due again, for the agents that are left."""
        self._engine.last_ticks = self._engine.last_ticks | {"step": t, "stepped": self._life.stepped}
        if not self._life.stepped:
            del self._engine.last_ticks["stepped"]
        self._plan_tick()

    # A policy

    def _ask_policy(self, policy: Policy) -> None:
        engine = self._engine
        proposals = engine.s.part(ProposalState)
        rng = engine.generator("policy")
        if is_compiled(policy):
            self._births: Any = np.empty((2, engine.n), np.int64)
            proposals.choose = self._bindings.hook("choose", type(policy).choose, rng=rng, births=self._births)
        else:
            proposals.choose = self._in_python(self._chooser(policy, rng))
        if policy.every is None:
            with readings.watching(engine):
                self._read_rate()
        else:
            self._ticks["policy"] = engine.model._time("every", policy.every), self._take_turn  # type: ignore[arg-type]

    def _chooser(self, policy: Policy, rng: np.random.Generator) -> Callable[[int, int], int]:
        choose, population, n = policy.choose, self._listener.population, self._engine.n

        def choice(_: int, __: int) -> int:
            pair: Any = choose(population, rng)
            if pair is None:
                return kinds.NO_BIRTH
            try:
                parent, victim = pair
                parent, victim = operator.index(parent), operator.index(victim)
                if 0 <= parent < n and 0 <= victim < n:
                    return parent << 32 | victim
            except (TypeError, ValueError):
                with suppress(TypeError, ValueError):
                    if len(pair) == 2 and np.ndim(pair[1]):
                        self._births = pair
                        return kinds.SEVERAL_BIRTHS
            raise InputError(
                f"{type(policy).__name__}.choose must return None or (parent, victim), two indices from 0 to {n - 1} "
                f"or two arrays of them; got {pair!r:.200}"
            )

        return choice

    def _read_rate(self) -> None:
        engine = self._engine
        policy = engine.model.policy
        engine.read = 0
        rate = policy.rate(self._listener.population)
        if engine.read & readings.TIME:
            raise InputError(
                f"{type(policy).__name__}.rate reads the time, but a rate holds until the next event. Let it "
                "return the greatest rate, and let choose return None with the chance 1 − (the rate now)/(the greatest)"
            )
        if rate != engine.proposal_rate:
            engine.proposal_rate = checks.number("the policy's rate", rate, least=0)
            engine.reschedule(engine.s.k)

    def _take_turn(self) -> None:
        with self._engine.asking():
            choice = self.run(_call, *self._engine.s.part(ProposalState).choose)
        parent, victim = divmod(choice, 2**32)
        if choice <= kinds.SEVERAL_BIRTHS:
            self._make_births(choice)
        elif choice != kinds.NO_BIRTH and parent != victim:
            self._listener.give_births(np.array([parent]), np.array([victim]))

    def _make_births(self, choice: int) -> None:
        engine = self._engine
        policy = engine.model.policy
        name = f"{type(policy).__name__}.choose"
        given = self._births[:, : kinds.SEVERAL_BIRTHS - choice] if is_compiled(policy) else self._births
        parents, victims = individuals.checked_births(given[0], given[1], engine.n, name)
        if engine.model.selection is not None and not policy.selects:
            raise InputError(
                f"{name} gave several births at once, which the engine cannot weigh by selection. Let it weigh by "
                "agent.fitness, and write selects = True in the class"
            )
        self._listener.give_births(parents, victims)

    # What happens at fixed times

    def _plan_tick(self) -> None:
        engine = self._engine
        self.next_tick = math.inf
        for name, (period, _) in self._ticks.items():
            done = math.floor(engine.last_ticks.get(name, 0.0) / period * (1 + ROUNDING))
            done -= name == "step" and "stepped" in engine.last_ticks
            time = period * max(done + 1, math.ceil(engine.t / period * (1 - ROUNDING)))
            if time < self.next_tick * (1 - ROUNDING):
                self.next_tick, self._due = time, name

    def tick(self) -> None:
        """Do what is due. A turn that raises before it has made a birth is due again."""
        engine, due = self._engine, self._due
        last_ticks, births = engine.last_ticks, engine.births
        engine.last_ticks = engine.last_ticks | {due: self.next_tick}
        self._plan_tick()
        try:
            self._ticks[due][1]()
        except BaseException:
            if due == "policy" and engine.births == births:
                engine.last_ticks = last_ticks
                self._plan_tick()
            raise
        self._after_acting()
        if self._reads_rate:
            self._read_rate()


def _range_of(selection: Selection) -> dict[str, float]:
    low, high = selection._limits
    return {"low": float(low), "high": float(high)}

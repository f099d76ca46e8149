"""Exact laws of the particle models at small n, from the generator of the chain."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fvagents._support import checks
from fvagents.theory.chain import algebra, model
from fvagents.theory.chain.model import SelectionRule, one_of, require
from fvagents.theory.chain.questions import Chain, Initial, Passage, StateLaw
from fvagents.theory.chain.rules import (
    UPDATES,
    GenerationRules,
    Graph,
    Rules,
    introduction,
    log_merger_rates,
    with_sweepstakes,
    with_update,
)
from fvagents.theory.chain.states import State
from fvagents.theory.measures.atoms import in_type_order, type_order

Strengths = ArrayLike | Callable[[np.ndarray], ArrayLike]


class ExactChain(Chain):
    """A small population solved exactly, from the generator of its Markov chain.

    It shares no code with the simulator, so it can check it. Give at most one of `base`, `matrix` and
    `classes`; with none, there are infinitely many alleles. Give at most one of `fitness`, `fertility`,
    `viability`, `diploid` and `game`. Each of those is a table over the types or classes, or a function that
    takes the array of their frequencies and returns such a table. Rates are per unit of diffusion time.

    Args:
        n: The number of individuals, at least 2. The chain may have up to 200,000 states.
        theta: The scaled mutation rate. Under Moran and look-down each individual mutates at rate θ/2.
        policy: "moran", "lookdown", "urn" or "sweepstakes"; the updates "death-birth", "birth-death" or "fermi",
            which may have a `graph`; or "wright-fisher", under which all are replaced at each multiple of 1/n. The
            look-down's counts have Moran's law.
        beta: The intensity of imitation under "fermi".
        alpha: The urn's discount, from 0 to below 1; or the α of sweepstakes with the law Beta(2 − α, α).
        psi: The share of the population that each of Dirac's sweepstakes replaces, in place of `alpha`.
        kingman: The share of plain pairwise copying among the sweepstakes.
        graph: A networkx graph, or a table whose entry `[k][i]` is the weight of the edge by which k's offspring
            replace i.
        opponents: A graph or table like `graph`. Row k weighs the opponents in k's mean payoff. By default it is
            `graph`.
        clock: The urn's clock: "constant", "markov" or "semi-markov".
        by_level: Whether to follow the type on each level of the look-down, and not only the counts.
        insert: Whether a look-down pushes the higher levels up, or replaces one level in place.
        least_weight: The rate of looking down with `by_level`. By default it is the weight of the selection
            table's least entry, or 1 if that is smaller. For `fitness` it is that of the least against the greatest.
        base: The chances that a mutant has each of the finitely many types 0, 1, ....
        matrix: A mutation matrix, whose row x is the law of a mutant of type x.
        classes: The base masses of classes of infinitely many alleles. Selection then acts on the classes.
        fitness: Relative fitnesses, at least 0: a list for haploids, or a symmetric table of genotypes.
        fertility: Scaled strengths σ. A parent has the weight 1 + 2σ/n.
        viability: Scaled strengths β. An individual is replaced with the weight 1 + 2β/n.
        diploid: A symmetric table of scaled strengths for pairs of types, averaged over mates unless `paired`.
        homozygote: A strength that is added to the diploid one between equal types.
        paired: Whether individuals live in pairs, each with its own mate.
        pairing_rate: How fast pairs exchange mates; exchanges are proposed at n times this rate.
        game: A table of payoffs, to the row's type against the column's.
        intensity: The intensity w of the game. A parent has the weight 1 - w + w·(payoff).
        payoffs: Whether a payoff is the "mean" or the "sum" over the opponents.
        players: The size of a group. With more than two, `game` is a function of a type and its partners' counts.
        rho: The rate at which each individual recombines.
        recombination: `recombination[x][y][z]` is the chance that x, on meeting y, becomes z.
        loci: The numbers of alleles at two loci, in place of a `recombination` table. Each individual then
            exchanges its second locus with another's at the rate ρ/2.

    Attributes:
        states: Every `State` of the chain, in the order of the generator's rows.

    Example:
        >>> import fvagents as fv
        >>> chain = fv.ExactChain(4, theta=1.0)
        >>> round(chain.stationary().of("k")[1], 4)  # the chance of a single type
        0.25
    """

    def __init__(
        self,
        n: int,
        theta: float,
        *,
        policy: str = "moran",
        beta: float | None = None,
        alpha: float = 0.0,
        psi: float | None = None,
        kingman: float = 0.0,
        graph: Graph | None = None,
        opponents: Graph | None = None,
        clock: str = "constant",
        by_level: bool = False,
        insert: bool = True,
        least_weight: float | None = None,
        base: ArrayLike | None = None,
        matrix: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        fitness: Strengths | None = None,
        fertility: Strengths | None = None,
        viability: Strengths | None = None,
        diploid: Strengths | None = None,
        homozygote: float = 0.0,
        paired: bool = False,
        pairing_rate: float = 1.0,
        game: Strengths | Callable[[int, Any], float] | None = None,
        intensity: float = 1.0,
        payoffs: str = "mean",
        players: int = 2,
        rho: float = 0.0,
        recombination: ArrayLike | None = None,
        loci: tuple[int, int] | None = None,
    ) -> None:
        self._arguments = {name: value for name, value in dict(locals()).items() if name != "self"}
        self.n = n = checks.whole("n", n, least=2)
        checks.choice("policy", policy, ("moran", "lookdown", "urn", "sweepstakes", *UPDATES, "wright-fisher"))
        on_graph = graph is not None
        sums = checks.choice("payoffs", payoffs, ("mean", "sum")) == "sum"
        players = checks.whole("players", players, least=2, most=n)
        mergers = log_merger_rates(n, alpha, psi, kingman) if policy == "sweepstakes" else None
        checks.choice("clock", clock, ("constant", "markov", "semi-markov"))
        alpha = checks.number("alpha", alpha, least=0, below=1) if mergers is None else 0.0
        theta = checks.number("theta", theta, above=-alpha) if alpha else checks.number("theta", theta, least=0)
        rho = checks.number("rho", rho, least=0)
        intensity = checks.number("intensity", intensity, least=0)
        homozygote = checks.number("homozygote", homozygote)
        pairing_rate = checks.number("pairing_rate", pairing_rate, least=0)
        by_level = checks.flag("by_level", by_level)
        paired = checks.flag("paired", paired)
        types, chances = one_of(base=base, matrix=matrix, classes=classes)
        force, strengths = one_of(**{name: self._arguments[name] for name in model.SELECTIONS})
        kernel_name, kernel = one_of(recombination=recombination, loci=loci)
        labels = type_order(str(types), chances) if hasattr(chances, "keys") else None
        chances = in_type_order(str(types), chances, labels)
        strengths = in_type_order(str(force), strengths, labels)
        infinite = types in (None, "classes")

        require(policy == "urn" or (not alpha and clock == "constant"), "alpha and clock need policy='urn'")
        require(policy == "lookdown" or not by_level, "by_level needs policy='lookdown'")
        require(policy != "urn" or types != "matrix", "the urn needs parent-independent mutation, not a matrix")
        require(policy != "urn" or force != "game", "a game needs the policy 'moran' or 'lookdown'")
        require(policy != "urn" or force != "fitness", "fitness goes with every policy but the urn")
        require(policy == "sweepstakes" or (psi is None and not kingman), "psi and kingman need policy='sweepstakes'")
        require(policy in UPDATES or not on_graph, "a graph needs the policy 'death-birth', 'birth-death' or 'fermi'")
        require((policy == "fermi") == (beta is not None), "beta and the policy 'fermi' go together")
        require(policy != "fermi" or intensity == 1, "the policy 'fermi' has beta as its intensity")
        require(policy != "wright-fisher" or force != "viability", "separate generations take no viability")
        require(force == "diploid" or not (paired or homozygote), "paired and homozygote need a diploid table")
        require(force == "game" or intensity == 1, "intensity needs a game")
        require(force == "game" or (players == 2 and not sums), "players and payoffs need a game")
        require(
            players == 2 or (callable(game) and not (infinite or on_graph or sums)),
            "more than two players need a function as the game, finite alleles, mean payoffs and no graph",
        )
        require(opponents is None or on_graph, "opponents need a graph")
        require(not (policy in UPDATES and rho), "recombination is not defined on a graph, or under its updates")
        require(infinite or not alpha, "alpha > 0 needs infinite alleles: give classes instead of base")
        require(not paired or policy in ("moran", "urn"), "pairs need the policy 'moran' or 'urn'")
        require(not paired or n % 2 == 0, f"pairs need an even n; got {n}")
        if clock == "semi-markov":
            require(theta > 0, f"the semi-markov clock needs theta above 0; got {theta:g}")
            require(force in (None, "viability") and not rho, "the semi-markov clock takes only viability")

        mutation = model.mutation_table(types, chances)
        self._space = space = model.state_space(n, len(mutation), infinite, by_level or on_graph, paired)
        games = n - 1 if sums and not on_graph else 1
        selection = None
        if force:
            selection = SelectionRule(force, strengths, space, n, intensity, paired, homozygote, players, games)
        if least_weight is None:
            least_weight = selection.least_weight() if selection and by_level else 1.0
        least_weight = checks.number("least_weight", least_weight, least=0, most=1)
        self._rules = Rules(
            space,
            theta,
            mutation,
            policy,
            alpha,
            clock,
            selection,
            look_down_rate=least_weight if by_level else 0.0,
            insert=checks.flag("insert", insert),
            pairing_rate=pairing_rate if paired else 0.0,
            rho=rho,
            recombination=model.recombination_table(kernel_name, kernel, space) if rho else None,
        )
        if mergers is not None:
            self._rules = with_sweepstakes(self._rules, mergers)
        if policy in UPDATES:
            beta = checks.number("beta", beta or 0, least=0)
            self._rules = with_update(self._rules, beta, graph, opponents, sums)
        self._kinds = space.kinds
        self.states = tuple(map(space.state, space.index))
        if clock == "semi-markov":
            self._build_pending_jumps()
        elif policy == "wright-fisher":
            self._build_generations()
        else:
            self._set_generator(self._rules.generator())

    @cached_property
    def generator(self) -> sparse.csr_array:
        """The rates between `states`; under the semi-Markov clock, between the `pending_jumps`."""
        entries = np.diff(self._draws.indptr)[self._targets].sum()
        checks.fits_in_memory("the generator of pending jumps", 80.0 * entries, "use a smaller n")
        return algebra.generator_of(sparse.diags_array(self._wait_rates) @ self._draws[self._targets])

    @property
    def pending_jumps(self) -> list[tuple[State, State, float]]:
        """Each jump that the semi-Markov clock can hold: its state, the next, and the rate of its wait."""
        require(not self._is_markov, "only the semi-markov clock has pending jumps")
        jumps = zip(self._state_of_phase, self._targets, self._wait_rates.tolist(), strict=True)
        return [(self.states[source], self.states[target], rate) for source, target, rate in jumps]

    def stationary(self, at_jumps: bool = False) -> StateLaw:
        """The law of the state in the long run. A chain with several stationary laws is refused.

        Args:
            at_jumps: Whether to look just after the jumps of the semi-Markov clock, and not over time.
        """
        if self._is_markov:
            require(not at_jumps, "at_jumps needs the semi-markov clock")
            return self._law(algebra.stationary_law(self.generator))
        arrivals = sparse.eye_array(len(self.states), format="csr")[self._targets]
        jumps = algebra.stationary_law(algebra.generator_of(self._draws @ arrivals)) @ self._draws
        return self._law(jumps if at_jumps else jumps / self._wait_rates)

    def _changed(self, laws: np.ndarray, change: dict[str, Any]) -> tuple[Chain, np.ndarray]:
        require("n" not in change, "a change of size needs a DemeChain, which may have one deme")
        settings = {name: value for name, value in change.items() if name != "introduce"}
        allowed = ("theta", *model.SELECTIONS, *model.OF_SELECTION, "least_weight", "rho", "introduce")
        chain = ExactChain(**model.replaced(self._arguments, settings, allowed)) if settings else self
        if "introduce" not in change:
            return chain, laws
        new = checks.whole("introduce", change["introduce"], most=self._kinds - 1)
        if self._space.infinite:
            new += self._kinds * self.n  # a label that nobody has
        return chain, laws @ introduction(self._space, new)

    def _build_generations(self) -> None:
        """The generator is that of whole generations at the rate n. It has their stationary law and mean times."""
        self._rules = generations = GenerationRules(**vars(self._rules))
        self._births = generations.births()
        self._between = generations.generator()
        self._generation = algebra.evolved(self._between, np.eye(len(self.states)), 1 / self.n) @ self._births
        self._set_generator(algebra.generator_of(sparse.csr_array(self.n * self._generation)))

    def _evolved(self, laws: np.ndarray, start: float, end: float, stopped: Any = None) -> np.ndarray:
        if self._rules.policy != "wright-fisher":
            return super()._evolved(laws, start, end, stopped)
        first, last = (math.floor(t * self.n * (1 + 1e-12)) for t in (start, end))
        if stopped is not None:
            return laws @ np.linalg.matrix_power(np.eye(len(self.states)) + stopped.toarray() / self.n, last)
        if last > first:
            laws = algebra.evolved(self._between, laws, (first + 1) / self.n - start) @ self._births
            laws = laws @ np.linalg.matrix_power(self._generation, last - first - 1)
            start = min(last / self.n, end)
        return algebra.evolved(self._between, laws, end - start)

    def _passage(self, stops: np.ndarray, law: np.ndarray, what: str) -> Passage:
        is_between = self._rules.policy == "wright-fisher" and self._between.count_nonzero()
        require(not is_between, f"{what} could come between separate generations; use theta = rho = 0, or at(t)")
        return super()._passage(stops, law, what)

    def _build_pending_jumps(self) -> None:
        """A phase is a state together with its pending jump."""
        self._is_markov = False
        jumps = [
            (source, self._space.index[target], rate, chance)
            for key, source in self._space.index.items()
            for (target, rate), chance in self._rules.pending_jumps(key).items()
        ]
        self._state_of_phase, self._targets, self._wait_rates, chances = map(np.array, zip(*jumps, strict=True))
        self._draws = sparse.csr_array((chances, (self._state_of_phase, np.arange(len(jumps)))))

    def _start_from(self, initial: Initial) -> np.ndarray:
        counts = model.counts_of(initial, self.n)
        codes = {x: self._code(x, label) for label, x in enumerate(counts)}
        space = self._space
        if isinstance(initial, list | tuple | range | np.ndarray):
            keys = [space.key_of(codes[x] for x in initial)]
        else:
            wanted = space.key_of_counts({codes[x]: count for x, count in counts.items()})
            keys = [key for key in space.index if space.key_of_counts(space.counts(key)) == wanted]
        ways = [space.orderings(key) for key in keys]
        all_ways = sum(ways)
        return np.bincount([space.index[key] for key in keys], [count / all_ways for count in ways], len(self.states))

    def _code(self, x: Hashable, label: int) -> int:
        kinds = self._space.kinds
        if not self._space.infinite:
            return checks.whole("a type in initial", x, most=kinds - 1)
        if kinds == 1:
            return label
        kind = x[0] if isinstance(x, tuple) and len(x) == 2 else None
        require(kind is not None, f"with classes, a type in initial must be (class, label); got {x!r}")
        return checks.whole("a class in initial", kind, most=kinds - 1) + kinds * label

    @cached_property
    def _neutral_equilibrium(self) -> np.ndarray:
        rules = self._rules
        require(rules.policy != "wright-fisher", "separate generations need an initial state, such as stationary()")
        if rules.policy in ("sweepstakes", *UPDATES):
            neutral = replace(rules, selection=None, rho=0.0).generator()
        else:
            require(all(row == rules.mutation[0] for row in rules.mutation), "a mutation matrix needs an initial state")
            neutral = Rules(self._space, rules.theta, rules.mutation, "urn", rules.alpha).generator()
        return self._equilibrium_of(neutral, rules.mutation, bool(rules.theta or rules.alpha))

"""Exact, fast agent-based simulation of the particle systems behind Fleming-Viot processes."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names are imported on first use, so that `fvagents --help` loads neither Mesa nor Numba.
_NAMES_BY_MODULE = {
    "errors": ["InputError"],
    "population": ["Population"],
    "individual": ["Individual"],
    "measure": ["Measure"],
    "policies.base": ["Policy"],
    "policies.moran": ["Moran"],
    "policies.lookdown": ["LookDown"],
    "policies.urn": ["Urn"],
    "forces.mutation": ["InfiniteAlleles", "FiniteAlleles", "MatrixMutation", "Stepwise", "KernelMutation"],
    "forces.selection": ["Fertility", "Viability", "Diploid", "Game"],
    "forces.recombination": ["Recombination"],
    "experiments.checkpoints": ["load"],
    "experiments.runs": ["read_run"],
    "experiments.scenario": ["Scenario"],
    "experiments.sweeps.results": ["Sweep", "read_sweep"],
    "experiments.sweeps.sweeping": ["sweep"],
    "theory.ewens_pitman": ["EwensPitman"],
    "theory.lines_of_descent": ["LinesOfDescent"],
    "theory.spectrum": ["Spectrum"],
    "theory.chain": ["ExactChain"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_SUBMODULES = ["collectors", "inference", "theory", "viz"]

__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"fvagents.{name}")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'fvagents' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"fvagents.{_MODULE_BY_NAME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]

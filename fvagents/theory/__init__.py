"""The mathematics behind the simulations: exact chains, partitions, priors and the diffusion."""

from importlib import import_module
from typing import Any

# Names are imported on first use, so that one module of the theory does not load the rest.
_NAMES_BY_MODULE = {
    "chain": ["ExactChain"],
    "diffusion": ["diffusion_moment", "fleming_viot_path", "wright_fisher_paths"],
    "diffusion_selection": ["stationary_frequencies", "stationary_measures"],
    "distances": ["prohorov", "total_variation", "wasserstein"],
    "ewens_pitman": ["EwensPitman"],
    "lines_of_descent": ["LinesOfDescent"],
    "posteriors": ["PosteriorProcess"],
    "priors": ["DirichletProcess", "PitmanYorProcess", "RandomMeasure", "gamma_subordinator"],
    "priors_weights": ["GeneralUrn", "gem", "poisson_dirichlet", "size_biased_permutation"],
    "spectrum": ["Spectrum"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""The mathematics behind the simulations: exact chains, partitions, priors and the diffusion."""

from fvagents.lazy import exports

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
__all__, __getattr__, __dir__ = exports(__name__, _NAMES_BY_MODULE)

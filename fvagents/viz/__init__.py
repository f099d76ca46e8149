"""Plots. Each takes `ax=` and returns the axes; `overview` puts several in one figure."""

from fvagents.lazy import exports

# Names are imported on first use, so that drawing a fit loads no Mesa.
_NAMES_BY_MODULE = {
    "bands": ["frequencies", "muller"],
    "curves": ["statistic"],
    "spectra": ["spectrum", "fit_counts"],
    "trees": ["tree"],
    "levels": ["look_down"],
    "predictions": ["discovery", "rate_function", "log_mgf_limit"],
    "sweeps": ["sweep_lines", "sweep_heat_map"],
    "figures": ["overview"],
}
__all__, __getattr__, __dir__ = exports(__name__, _NAMES_BY_MODULE)

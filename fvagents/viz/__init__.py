"""Plots. Each takes `ax=` and returns the axes; `overview` puts several in one figure."""

from importlib import import_module
from typing import Any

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
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__

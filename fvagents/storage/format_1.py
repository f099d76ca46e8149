"""Reading what format 1 stored in other words: its rules, and its checkpoints' layout."""

from typing import Any

from fvagents._support.packing import Unpacker
from fvagents.model import plain
from fvagents.model.initial import UNRECORDED


def plain_rule(form: Any, yours: str = "code") -> Any:
    """A stored rule as the data that `plain.read` takes. `yours` names the user's code in it."""
    match form:
        case {"call": "Recombination", "with": {"rho": rho, "kernel": {"call": "TwoLoci", "with": loci}}}:
            return {"kind": "two-locus", "rho": rho, "alleles": plain_rule(loci["alleles"])}
        case {"call": name, "with": settings}:
            tag = {make.__name__: tag for tag, make in plain.constructors().items()}[name]
            tagged = {"shape" if tag in plain.constructors("shape") else "kind": tag}
            return tagged | {key: _setting(key, value, yours) for key, value in settings.items()}
        case {"collector": name}:
            return {"kind": name}
        case {"attribute": _}:
            return form
        case {"yours": True}:
            return {"code": yours}
        case {"law": name, "parameters": parameters}:
            from scipy import stats

            if not isinstance(law := vars(stats)[name], stats.rv_continuous):
                raise ValueError(f"{name} is not a continuous law")
            args, kwds = Unpacker().unpack(parameters)
            return plain.write_law(law(*args, **kwds)) or {"code": name}
    return {"packed": form} if isinstance(form, list) else form


def _setting(key: str, form: Any, yours: str) -> Any:
    return {"attribute": form} if key in ("sigma", "beta") and isinstance(form, str) else plain_rule(form, yours)


def upgraded_checkpoint(stored: dict[str, Any]) -> dict[str, Any]:
    """The contents of a checkpoint of format 1, laid out as in format 2."""
    old = stored["settings"]
    engine = stored["engine"]

    def rule(described: dict[str, Any]) -> Any:
        return plain_rule(described["form"], ", ".join(described["yours"]))

    model = {field: rule(old[field]) for field in ("policy", "mutation", "selection", "recombination")}
    settings = {key: old[key] for key in ("dt", "engine", "genealogy")}
    for field in ("agent_class", "population_class"):
        settings[field] = {"code": old[field]["yours"][0]} if old[field]["yours"] else None
    for field in ("collect", "collect_agents"):
        settings[field] = {name: rule(described) for name, described in old[field].items()}
    # Packed values refer to earlier ones by their place, so these keep their order.
    parts = {key: engine[key] for key in ("snapshot", "progress", "log_start") if key in engine}
    parts |= {key: plain.packed(tuple(engine[key]))["packed"] for key in ("clock", "last_sample") if key in engine}
    return stored | {
        "model": model | {"n": old["n"], "theta": old["theta"], "initial": UNRECORDED},
        "settings": settings,
        "engine": parts,
        "checksums": None,
    }

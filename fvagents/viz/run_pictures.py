"""What `fvagents run` adds to a run folder for looking at it."""

from pathlib import Path

from fvagents.errors import InputError
from fvagents.experiments.runs import OVERVIEW, TREE_SAMPLE, Write
from fvagents.experiments.scenario import Scenario
from fvagents.experiments.tables import write_table
from fvagents.population import Population
from fvagents.viz import figures, trees
from fvagents.viz.subject import Subject


def pictures_of(scenario: Scenario) -> dict[str, Write]:
    """By file name, what writes it. The sample's tree is kept so that the run can be drawn again."""
    return ({TREE_SAMPLE: _write_tree_sample} if scenario.genealogy else {}) | {OVERVIEW: _write_overview}


def _write_tree_sample(population: Population, path: Path) -> None:
    write_table(trees.tree_sample(population), path)


def _write_overview(population: Population, path: Path) -> None:
    try:
        figures.save(figures.overview(Subject(population)), path)
    except (ValueError, ArithmeticError, RuntimeError, MemoryError) as error:
        # As an InputError it becomes a warning, and the run is finished without its picture.
        raise InputError(f"it could not be drawn ({error})") from error

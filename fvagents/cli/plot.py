"""`fvagents plot`, a picture of a run or a sweep, and `fvagents explore`, a live page for a scenario."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fvagents._support.errors import InputError
from fvagents._support.files import OVERVIEW, scenario_name
from fvagents.cli import startup
from fvagents.cli.startup import ScenarioName, Settings, compiling_noted, quick_imports
from fvagents.scenarios.files import find_scenario, read_entries

_RUN_PLOTS = (
    "frequencies",
    "muller",
    "tree",
    "spectrum",
    "site-frequency-spectrum",
    "look-down",
    "sizes",
    "frequency-by-deme",
    "cline",
)


def plot(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a run or a sweep.")],
    show: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help=f"Draw a numeric column, or a run's {', '.join(_RUN_PLOTS)}, alone; for samples, "
            "diversity-along-genome too. May be repeated.",
        ),
    ] = None,
    x: Annotated[str | None, Option(metavar="SETTING", help="A sweep's setting for the x axis, or t.")] = None,
    y: Annotated[str | None, Option(metavar="SETTING", help="A second setting, which makes a heat map.")] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .png, .pdf or .svg file.  [default: DIR/overview.png; with --show, plot.png]"),
    ] = None,
) -> None:
    """Draw a run or a sweep."""
    with quick_imports():
        from fvagents import viz
        from fvagents._support import checks
        from fvagents.storage.runs import Run
        from fvagents.viz import curves, figures
        from fvagents.viz.samples import Replicates
        from fvagents.viz.subject import Subject

    source = figures.read_folder(folder)
    out = out or source.folder / ("plot.png" if show else OVERVIEW)
    figures.checked_format(out)
    if (x or y) and (isinstance(source, Run) or not show):
        raise InputError("--x and --y apply to a sweep's column; give both, as in --show k --x theta")
    with compiling_noted():
        if not show:
            figure = figures.overview(source)
        elif (replicates := Replicates.of(source)) is not None:
            named = replicates.named_panels()
            figure = figures.sheet([named[checks.choice("--show", name, named)] for name in show], str(replicates))
        elif isinstance(source, Run):
            subject = Subject.of(source)
            named = {name: partial(viz.statistic, subject, name) for name in curves.numeric_columns(subject)}
            named |= {name: partial(getattr(viz, name.replace("-", "_")), subject) for name in _RUN_PLOTS}
            panels = [named[checks.choice("--show", name, named)] for name in show]
            figure = figures.sheet(panels, figures.describe(subject))
        else:
            draw = partial(viz.sweep_heat_map, y=y) if y else viz.sweep_lines
            figure = figures.fitted_sheet([partial(draw, source, name, x=x) for name in show])
    figures.save(figure, out)
    print(f"The picture is in {out}.")


def explore(
    scenario: ScenarioName = "neutral",
    settings: Settings = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Only this machine can reach the default.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 takes any free one.")] = 8765,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Watch a scenario live in a browser, and change its settings."""
    from fvagents.viz.controls import Controls
    from fvagents.viz.server import serve

    path = find_scenario(str(scenario))
    chosen = startup.single_scenario(read_entries(path, settings or ()), settings or ())
    startup.note_versions(path)
    with compiling_noted():
        serve(Controls(chosen, scenario_name(path)), host, port, browser)

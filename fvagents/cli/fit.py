"""`fvagents fit`, for the Ewens-Pitman model, and `fvagents fit-series`, for selection from counts over time."""

import json
import math
import textwrap
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fvagents._support.errors import InputError
from fvagents.cli.startup import AsJson, compiling_noted, quick_imports, tell
from fvagents.scenarios.files import MODELS

if TYPE_CHECKING:
    from fvagents.inference.fitting import Fit
    from fvagents.inference.prediction import Prediction
    from fvagents.inference.series.reading import AlleleSeries
    from fvagents.inference.series.selection_fit import SelectionFit


def _takes(metavar: str, meaning: str) -> Any:
    """An option that takes a value."""
    return Option(metavar=metavar, help=meaning)


Names = list[str] | None
Level = Annotated[float, Option(help="The level of every interval.")]
Header = Annotated[int | None, _takes("ROW", "The header's row, or 0 if there is none.")]
Sheet = Annotated[str | None, _takes("NAME", "A workbook's sheet.")]
Picture = Annotated[Path | None, _takes("FILE", "Another .png, .pdf or .svg file for that picture.")]
# By key in the JSON: the name in the report, and the prediction with and without the uncertainty of α and θ.
Predictions = dict[str, tuple[str, "Prediction", "Prediction"]]
_MOST_PANELS = 6
_COUNT_FILES = "Counts as text, CSV or xlsx; FASTA, Genepop or mothur files; a run folder; or the example 'tomato'."
_SERIES_FILES = "Counts as text, CSV, TSV, gzip, xlsx or sync; or the example 'three-loci'."


def fit(
    file: Annotated[Path, Argument(metavar="FILE", help=_COUNT_FILES)],
    predict: Annotated[float | None, _takes("M", "Predict what M more draws will bring.")] = None,
    target_types: Annotated[float | None, _takes("N", "Give the draws needed to find N new types.")] = None,
    target_coverage: Annotated[float | None, _takes("C", "Give the draws needed for coverage C, below 1.")] = None,
    level: Level = 0.95,
    neutrality: Annotated[bool, Option("--neutrality", help="Add the Slatkin and Ewens-Watterson tests.")] = False,
    draws: Annotated[float | None, _takes("N", "Monte Carlo draws for those tests, if they cannot be exact.")] = None,
    seed: Annotated[int, Option(min=0, help="The seed of those draws.")] = 0,
    shape: Annotated[str | None, _takes("counts|labelled|spectrum|labels|table", "What the file holds.")] = None,
    column: Annotated[
        Names, _takes("NAME", "A column, by heading or number from 1, a site, locus or deme. May be repeated.")
    ] = None,
    skip: Annotated[Names, _takes("NAME", "A column, or a row by label or as 'row 5', to leave out.")] = None,
    keep: Annotated[Names, _takes("NAME", "A column or row to count, however it looks.")] = None,
    where: Annotated[Names, _takes("NAME=VALUE", "Read only the rows with this value in this column.")] = None,
    missing: Annotated[Names, _takes("LABEL", "A label that marks a missing value, and is left out.")] = None,
    types: Annotated[str | None, _takes("rows|columns", "Which way round a table lists its types.")] = None,
    header: Header = None,
    sheet: Sheet = None,
    plot: Annotated[
        bool, Option("--plot", help="Draw the frequency counts and the discovery curve, in NAME-fit.png.")
    ] = False,
    out: Picture = None,
    as_json: AsJson = False,
) -> None:
    """Fit the Ewens-Pitman model to counts of alleles, species or words, and predict new types."""
    with quick_imports():
        from fvagents import inference
        from fvagents.inference import report
        from fvagents.inference.prediction import figure, span

    if draws is not None and not neutrality:
        raise InputError("--draws applies to the neutrality tests; add --neutrality")
    picture = _picture_for(file, "fit", plot, out)
    names = {"column": column, "skip": skip, "keep": keep, "where": where, "missing": missing}
    counts = inference.read_counts(_example_or(file), shape=shape, types=types, header=header, sheet=sheet, **names)
    try:
        fitted = inference.fit(counts, level=level)
    except InputError as error:
        raise InputError(f"{error}. {file} was read as {counts.source}") from None
    predictions = _predict(fitted, predict, target_types, target_coverage)
    tests = inference.neutrality_tests(counts, draws=draws, rng=seed) if neutrality else None
    if picture is not None:
        from fvagents.viz import figures

        figures.save(figures.of_fit(fitted, int(predict) if predict else None), picture)
        tell(f"The picture is in {picture}.")
    if as_json:
        summary = _summary(fitted, predictions) | ({"predict": int(predict)} if predict is not None else {})
        print(json.dumps(summary | ({"neutrality": asdict(tests)} if tests else {}), indent=2, allow_nan=False))
        return
    table: list[tuple[str, ...]] = [("Prediction", "Estimate", f"{100 * level:g}% interval", "Plug-in interval")]
    for name, full, known in predictions.values():
        table.append((name, figure(full.estimate), span(full.low, full.high), span(known.low, known.high)))
    note = "The first interval includes the uncertainty of alpha and theta; the second leaves it out."
    print("\n\n".join(str(part) for part in (fitted, report.as_text([table, note]), tests) if part))


def _picture_for(file: Path, ending: str, plot: bool, out: Path | None) -> Path | None:
    """The file for the picture that --plot or --out asks for. A wrong format is refused before any work."""
    picture = out or (Path(f"{file.resolve().name.partition('.')[0]}-{ending}.png") if plot else None)
    if picture is not None:
        from fvagents.viz import figures

        figures.checked_format(picture)
    return picture


def _example_or(file: Path) -> Path:
    """The file, or the shipped counts of that name if there is no such file."""
    example = MODELS / f"{file.stem}.csv"
    return example if str(file) == file.stem and not file.exists() and example.is_file() else file


def _predict(fitted: "Fit", m: float | None, types: float | None, coverage: float | None) -> Predictions:
    from fvagents._support.checks import number, whole
    from fvagents.inference.prediction import MOST_DRAWS

    asked: list[tuple[str, str, Any, dict[str, Any]]] = [
        ("discovery", "Chance that the next draw is new", fitted.discovery, {}),
        ("coverage", "Coverage", fitted.coverage, {}),
    ]
    if m is not None:
        m = whole("--predict", m, most=MOST_DRAWS)
        asked += [
            ("new_types", f"New types in {m:,} more draws", fitted.new_types, {"m": m}),
            ("discovery_after", "Chance of a new type after them", fitted.discovery, {"m": m}),
            ("coverage_after", "Coverage after them", fitted.coverage, {"m": m}),
        ]
    if types is not None:
        types = whole("--target-types", types)
        name = f"Draws to find {types:,} new types"
        asked.append(("draws_for_types", name, fitted.draws_needed, {"new_types": types}))
    if coverage is not None:
        number("--target-coverage", coverage, least=0, below=1)
        name = f"Draws to reach coverage {coverage}"
        asked.append(("draws_for_coverage", name, fitted.draws_needed, {"coverage": coverage}))
    return {
        key: (name, method(**given), method(**given, parameter_uncertainty=False)) for key, name, method, given in asked
    }


def _summary(fitted: "Fit", predictions: Predictions) -> dict[str, Any]:
    names = ("n", "k", "alpha", "theta", "log_likelihood", "level", "alpha_interval", "theta_interval")
    summary = {name: getattr(fitted, name) for name in names}
    summary["read_as"] = fitted.spectrum.source
    summary["ewens_test"] = fitted.ewens_test._asdict()
    summary["pool"] = None
    if pool := fitted.pool:
        ends = [end if math.isfinite(end) else None for end in pool.size_interval]
        summary["pool"] = {"size": pool.size, "size_interval": ends, "alpha": pool.model.alpha, "p_value": pool.p_value}
    summary["frequency_counts"] = [size_class._asdict() for size_class in fitted.size_classes()]
    summary["new_types"] = None
    for key, (_, full, known) in predictions.items():
        values = (full.estimate, full.low, full.high, known.low, known.high)
        estimate, *limits = (value if math.isfinite(value) else None for value in values)
        summary |= {key: estimate, f"{key}_interval": limits[:2], f"{key}_plug_in_interval": limits[2:]}
    return summary


def fit_series(
    file: Annotated[Path, Argument(metavar="FILE", help=_SERIES_FILES)],
    n: Annotated[
        str | None,
        Option(
            "--n",
            metavar="N|each|T:N,...",
            help="Gene copies (2Ne) in the population, or from each time on: 0:2000,25:100. By default, estimated.",
        ),
    ] = None,
    dominance: Annotated[
        str | None, _takes("H|fit", "For diploids, with fitnesses 1, 1 + hs, 1 + s. By default haploid.")
    ] = None,
    pool_size: Annotated[
        str | None, _takes("M|M1,M2,...", "Gene copies sequenced together, or those of each time.")
    ] = None,
    initial: Annotated[str | None, _takes("X|uniform", "The frequency at the first time, if known.")] = None,
    same_start: Annotated[
        bool, Option("--same-start", help="The replicates were founded from one population, at the first time.")
    ] = False,
    mutation: Annotated[tuple[float, float], _takes("TO FROM", "Chances of mutation in a generation.")] = (0, 0),
    level: Level = 0.95,
    generation_time: Annotated[
        float | None, _takes("YEARS", "A generation's length, if the times are not generations.")
    ] = None,
    ago: Annotated[
        bool | None, Option("--ago/--forward", help="Which way the times count. By default their heading says.")
    ] = None,
    time: Annotated[str | None, _takes("NAME", "The column of times.")] = None,
    times: Annotated[str | None, _takes("T1,T2,...", "The columns' times, if the rows are loci.")] = None,
    count: Annotated[Names, _takes("NAME", "A column of counts. May be repeated.")] = None,
    size: Annotated[
        str | None, _takes("NAME|M", "The column of sample sizes in gene copies, or one size for all.")
    ] = None,
    locus: Annotated[Names, _takes("NAME", "A column that names the locus. May be repeated.")] = None,
    replicate: Annotated[str | None, _takes("NAME", "The column that names the replicate.")] = None,
    replicates: Annotated[str | None, _takes("R1,R2,...", "The columns' replicates, if the rows are loci.")] = None,
    pool: Annotated[
        bool, Option("--pool", help="Add up the rows of one locus and time. For pool sequencing, see --pool-size.")
    ] = False,
    header: Header = None,
    sheet: Sheet = None,
    csv: Annotated[Path | None, _takes("FILE", "Write every locus's estimates to this file.")] = None,
    plot: Annotated[
        bool, Option("--plot", help="Draw the trajectories of up to six loci with the least p, in NAME-series.png.")
    ] = False,
    out: Picture = None,
    as_json: AsJson = False,
) -> None:
    """Estimate selection, dominance and population size from allele counts over time."""
    with quick_imports():
        from fvagents.inference import fit_selection, read_series

    picture = _picture_for(file, "series", plot, out)
    if csv is not None and (csv.is_dir() or not csv.parent.is_dir()):
        raise InputError(f"cannot write {csv}: name a file in a folder that exists")
    if csv is not None and csv.exists() and file.exists() and csv.samefile(file):
        raise InputError(f"--csv would overwrite the counts in {file}; name another file")
    sizes = _population_sizes(n)
    model = {
        "dominance": _number_or("--dominance", dominance, "fit"),
        "initial": _number_or("--initial", initial, "uniform"),
        "pool": _numbers("--pool-size", pool_size),
    }
    series = read_series(
        _example_or(file),
        generation_time=generation_time,
        ago=ago,
        time=time,
        times=_numbers("--times", times),
        count=count or (),
        size=size,
        locus=locus or (),
        replicate=replicate,
        replicates=None if replicates is None else replicates.split(","),
        pool=pool,
        header=header,
        sheet=sheet,
    )
    if isinstance(sizes, dict):
        sizes = {when / series.time_scale: copies for when, copies in sizes.items()}
    data = series.generations, series.counts, series.sizes
    with compiling_noted():
        fit = fit_selection(
            *data, sizes, **model, same_start=same_start, mutation=mutation, level=level, loci=series.loci
        )
    if series.alleles:
        fit.table.insert(0, "allele", series.alleles)
    if csv is not None:
        from fvagents.storage.tables import write_csv

        write_csv([fit.table.reset_index()], csv)
        tell(f"The estimates are in {csv}.")
    if as_json:
        print(json.dumps(_series_summary(fit, series), indent=2, allow_nan=False))
    else:
        print(textwrap.fill(f"Read as {series.source}.", 100), fit, sep="\n\n")
    if series.alleles and pool_size is None:
        tell("Each read was taken for a gene copy of its own. Give the copies in each pool with --pool-size.")
    if picture is not None:
        _draw_series(fit, series, picture)


def _population_sizes(text: str | None) -> Any:
    """One size, the word "each", or the sizes by the file's own times."""
    if text is None or ":" not in text:
        return _number_or("--n", text, "each")
    pairs = [pair.partition(":") for pair in text.split(",")]
    sizes = {_number_or("each time of --n", when): _number_or("each size of --n", size) for when, _, size in pairs}
    if len(sizes) < len(pairs):
        raise InputError(f"--n gives two sizes for one time: {text}")
    return sizes


def _numbers(option: str, text: str | None) -> Any:
    return None if text is None else [_number_or(f"each of {option}", part) for part in text.split(",")]


def _number_or(option: str, text: str | None, word: str | None = None) -> Any:
    try:
        return text if text in (None, word) else float(str(text))
    except ValueError:
        raise InputError(f"{option} must be a number{f' or {word!r}' if word else ''}; got {text!r}") from None


def _series_summary(fit: "SelectionFit", series: "AlleleSeries") -> dict[str, Any]:
    def plain(value: Any) -> Any:
        """JSON has neither NaN nor infinity."""
        return value if isinstance(value, str) or math.isfinite(value) else None if math.isnan(value) else str(value)

    loci = [{name: plain(value) for name, value in row.items()} for row in fit.table.reset_index().to_dict("records")]
    dominance = "fit" if fit.dominance_interval else fit.dominance
    return {"read_as": series.source, "level": fit.level, "dominance": dominance, "loci": loci}


def _draw_series(fit: "SelectionFit", series: "AlleleSeries", picture: Path) -> None:
    from fvagents.viz import figures, trajectory

    chosen = sorted(fit.table["p_value"].fillna(2).to_numpy().argsort(kind="stable")[:_MOST_PANELS].tolist())
    panels = [partial(trajectory, fit[i], time_name=series.time_name, time_scale=series.time_scale) for i in chosen]
    figures.save(figures.sheet(panels), picture)
    tell(f"The picture is in {picture}.")

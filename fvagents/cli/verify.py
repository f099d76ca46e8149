"""`fvagents verify`: every construction against its exact law, as one HTML report."""

import os
import secrets
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from fvagents._support.errors import InputError
from fvagents._support.files import write_whole
from fvagents._support.interrupts import Progress
from fvagents._support.resources import available_cores


def verify(
    patterns: Annotated[
        list[str] | None,
        Argument(
            metavar="[CASES]...",
            help="Parts of case names, such as 'fixation', 'leap/urn' or 'lookdown-*'. By default, all cases.",
        ),
    ] = None,
    thorough: Annotated[bool, Option("--thorough", help="Draw 100 times the sample.")] = False,
    seed: Annotated[int | None, Option(min=0, help="Without one, a seed is drawn and recorded.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="The report; by default runs/verify-SEED.html.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the report if it exists.")] = False,
    workers: Annotated[int | None, Option(min=1, help="How many processes to use; by default one a core.")] = None,
    only_list: Annotated[bool, Option("--list", help="Name the cases, and run none.")] = False,
) -> None:
    """Test the simulator against exact laws, and write an HTML report. Exits with 1 if a case fails."""
    # The matrices are small, and each core has a process of its own.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from fvagents.verification import catalogue, report, runner

    cases = catalogue.select(patterns or [])
    if only_list:
        print("\n".join(case.name for case in cases))
        return
    seed = secrets.randbelow(10**9) if seed is None else seed
    out = out or Path("runs", f"verify-{seed}{'-thorough' * thorough}.html")
    if out.is_dir():
        raise InputError(f"--out must name a file, such as {out / 'report.html'}; {out} is a folder")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists; give another --out, or add --overwrite")
    out.parent.mkdir(parents=True, exist_ok=True)
    run = runner.Verification(cases, seed, runner.THOROUGH if thorough else 1)
    command = shlex.join(["fvagents", "verify", *(patterns or []), *["--thorough"] * thorough, "--seed", str(seed)])
    with write_whole(out) as temporary:
        # A place that cannot be written to should fail before the work.
        temporary.touch()
        interrupted = False
        try:
            with Progress(len(cases), "cases") as show:
                for done, _ in enumerate(run.run(workers or available_cores()), 1):
                    show(done)
        except KeyboardInterrupt:
            interrupted = True
        temporary.write_text(report.page(run, command), encoding="utf-8")
    for case in run.failed:
        print(f"FAILED {case.name}: {'; '.join(run.faults(case))}")
    print(f"{report.headline(run)} {report.extent(run)} Seed {seed}. Report: {out}")
    raise Exit(130 if interrupted else int(bool(run.failed)))

"""The command line. Each command imports what it needs when it runs, which keeps `--help` quick."""

import sys

import typer

from fvagents._support.errors import InputError
from fvagents._support.resources import stand_in_for_home
from fvagents.cli.fit import fit, fit_series
from fvagents.cli.plot import explore, plot
from fvagents.cli.run import models, run
from fvagents.cli.startup import spell_out_symbols
from fvagents.cli.sweep import sweep
from fvagents.cli.verify import verify

app = typer.Typer(
    help="Simulate the particle systems behind Fleming-Viot processes, and fit their laws to counts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (run, sweep, models, fit, fit_series, plot, explore, verify):
    app.command()(command)


def main() -> None:
    """Run the command line; bad input and failed file operations end in one line, without a traceback."""
    stand_in_for_home()
    spell_out_symbols()
    try:
        app(prog_name="fvagents")
    except (InputError, OSError, MemoryError) as error:
        words = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        print(f"error: {words or 'out of memory'}", file=sys.stderr)
        sys.exit(2)

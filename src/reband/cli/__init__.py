"""The command line: parse, call, show. Heavy modules are imported inside the commands."""

import sys
from typing import Annotated

import typer

from reband.cli.convert import export, import_
from reband.cli.measure import degrade, eval_, inspect
from reband.cli.mixture import fit_mixture
from reband.cli.models import models
from reband.cli.output import print_error
from reband.cli.reproduce import reproduce
from reband.cli.restore import restore
from reband.cli.train import train
from reband.cli.ui import ui
from reband.errors import EXPECTED_ERRORS, describe_error

app = typer.Typer(add_completion=False)


def print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"reband {version('reband')}")
        raise typer.Exit


@app.callback()
def add_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Denoise and upscale images, blindly and faithfully."""


for command in (restore, ui, inspect, train, eval_, degrade, reproduce, models, import_, export, fit_mixture):
    app.command(command.__name__.rstrip("_").replace("_", "-"))(command)


def main() -> None:
    try:
        arguments = None if sys.argv[1:] else ["--help"]  # given None, Typer expands wildcards on Windows
        sys.exit(typer.main.get_command(app).main(arguments, "reband", standalone_mode=False))
    except typer.TyperException as error:
        print_error(error.format_message())
        sys.exit(error.exit_code)
    except EXPECTED_ERRORS as error:
        print_error(describe_error(error))
        sys.exit(1)

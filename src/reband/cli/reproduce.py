"""`reband reproduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from reband.cli.output import print_message
from reband.errors import RebandError, require_extra

if TYPE_CHECKING:
    from reband.training.trainer import Report


def reproduce(
    name: Annotated[str | None, Argument(help="An experiment, a group, all, or a TOML file; else list them.")] = None,
    data: Annotated[Path, Option(help="The folder that holds the budget's data sets.")] = Path(),
    output: Annotated[Path, Option("--output", "-o", help="The folder for runs and results.")] = Path("reproduced"),
    budget: Annotated[str, Option(help="reduced, paper, or a TOML file.")] = "reduced",
    longer: Annotated[float, Option(help="Train this many times as long as the budget says.")] = 1,
    device: Annotated[str | None, Option(help="cuda, mps or cpu; else the first that there is.")] = None,
) -> None:
    """Reproduce the papers' tables and figures. If it is interrupted, the same command resumes it."""
    with require_extra("train"):
        from reband.experiments.definition import BUDGETS, Budget, Plan, load_experiments
        from reband.experiments.runner import Runner

    experiments = load_experiments(name or "all")
    if name is None:
        for title, experiment in experiments.items():
            print_message(f"{title:20} {experiment.description}")
        return
    if not 0 < longer < 1e6:
        raise RebandError("--longer must be above 0")
    sizes, runner = Budget.from_toml(budget, BUDGETS), Runner(data, output, _announce, device)
    plans = [Plan(title, experiment, sizes, longer) for title, experiment in experiments.items()]
    folder = output / (Path(budget).stem + f"-x{longer:g}" * (longer != 1))
    for plan in plans:
        runner.check(plan)
    for plan in plans:
        for line in runner.run(plan, folder).splitlines():
            print_message(line)
    print_message(f"Wrote the tables and pictures to {folder}")


def _announce(title: str) -> "Report":
    print_message(f"Training {title}")
    from reband.training.workflow import make_reporter

    return make_reporter(lambda done: None, print_message)

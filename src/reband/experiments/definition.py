"""An experiment is a grid of methods and tests; a budget says how large its runs are, and where its images lie."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from reband.errors import RebandError
from reband.experiments.changes import Changes, change
from reband.schema import Schema, describe_validation_error
from reband.training import Recipe, load_recipe

DEFINITIONS, BUDGETS = (Path(__file__).parent / name for name in ("definitions", "budgets"))

Measure = Literal["psnr", "luma", "low-band", "high-band"]


class Images(Schema):
    folder: str  # under the data directory
    pairs: bool = False  # input/NAME (or NAME_1, NAME_2, ...) and truth/NAME
    include: list[str] = ["*"]  # patterns of the truths' names
    held_out: bool = False  # only those that training on this directory leaves out
    crop: int | None = Field(None, ge=16)  # the middle of each truth


class Column(Schema):
    title: str
    images: str | None = None  # else the experiment's
    degrade: list[str] = []  # as `reband degrade --with` takes them
    averaged: int = Field(1, ge=1)  # real captures in one input
    scale: int | None = Field(None, ge=1)  # else the experiment's
    changes: Changes = {}  # where each column has its own runs


class Row(Schema):
    title: str
    recipe: str | None = None
    model: str | None = None  # as `reband restore` takes it; with neither, the input itself, upscaled bicubically
    stages: int | None = Field(None, ge=1)  # only the recipe's first ones
    changes: Changes = {}
    against: str | None = None  # the row that its gain is measured from
    published: list[float] = []  # by the columns

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if self.model if self.recipe else (self.changes or self.stages):
            raise ValueError("expected a recipe (perhaps with changes and stages), a model, or neither")
        return self


class Experiment(Schema):
    description: str
    images: str | None = None  # a name in the budget
    channels: Literal[1, 3] = 3
    scale: int = Field(1, ge=1)
    then: list[str] = []  # degradations that follow each column's
    rounded: bool = False  # results, to 8 bits
    measures: list[Measure] = Field(["psnr"], min_length=1)  # published figures go with the first
    seeds: list[int] = Field([0], min_length=1)
    columns: list[Column] = []
    rows: list[Row] = []
    crops: list[str] = []  # the columns to show side by side
    figure: Literal["masking", "spectral-gap", "signal-to-noise"] | None = None

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        rows, columns = ([each.title for each in part] for part in (self.rows, self.columns))
        problems = {
            "titles must differ": len(set(rows)) < len(rows) or len(set(columns)) < len(columns),
            "`against` must name a row": any(row.against not in (None, *rows) for row in self.rows),
            "`crops` must name columns": not set(self.crops) <= set(columns),
            "`published` needs a figure for each column": any(
                len(row.published) not in (0, len(columns)) for row in self.rows
            ),
            "expected rows and columns": not (columns or self.figure == "signal-to-noise")
            or not (rows or self.figure in ("masking", "signal-to-noise")),
        }
        for problem, found in problems.items():
            if found:
                raise ValueError(problem)
        return self


class Budget(Schema):
    description: str
    images: dict[str, Images]  # columns whose images are not here are left out
    changes: dict[str, Changes] = {}  # by patterns of recipe names, in order
    skip: dict[str, list[str]] = {}  # further columns to leave out, by experiment


@dataclass(frozen=True)
class Test:
    """A column, with all that its experiment and the budget add."""

    column: Column
    images: Images
    degrade: list[str]
    scale: int
    channels: int


@dataclass(frozen=True)
class Plan:
    name: str
    experiment: Experiment
    budget: Budget
    longer: float = 1  # times the budget's steps

    def tests(self) -> list[Test]:
        experiment, images, skipped = self.experiment, self.budget.images, self.budget.skip.get(self.name, [])
        tests = [
            Test(column, found, column.degrade + experiment.then, column.scale or experiment.scale, experiment.channels)
            for column in experiment.columns
            if (found := images.get(column.images or experiment.images or "")) and column.title not in skipped
        ]
        if experiment.columns and not tests:
            raise RebandError(f"{self.name}: the budget has none of its images; it has {', '.join(images)}")
        return tests

    def seeds(self, row: Row) -> list[int]:
        return self.experiment.seeds if row.recipe else self.experiment.seeds[:1]

    def check_changes(self, column: Column) -> None:
        """A column's changes need not fit every row, but one that fits none is a typing error."""
        recipes = [load_recipe(row.recipe).as_data() for row in self.experiment.rows if row.recipe]
        for path, value in column.changes.items():
            if not any(change(fields, path, value) for fields in recipes):
                raise RebandError(f"{self.name}, {column.title}: '{path}' is in none of the recipes")

    def recipe(self, row: Row, column: Column, seed: int) -> Recipe:
        fields = load_recipe(str(row.recipe)).as_data()
        fields.update(seed=seed, description="", minutes=None)
        change(fields, "stages.*.sfm_apart", True)
        sized = [each for pattern, each in self.budget.changes.items() if Path(str(row.recipe)).match(pattern)]
        for changes in (column.changes, *sized):  # these serve many recipes, so they need not fit each
            for path, value in changes.items():
                change(fields, path, value)
        for path, value in row.changes.items():
            if not change(fields, path, value):
                raise RebandError(f"{self.name}, {row.title}: '{path}' is not in the recipe")
        try:
            recipe = Recipe.model_validate(fields)
        except ValidationError as error:
            raise RebandError(f"{self.name}, {row.title}: {describe_validation_error(error)}") from None
        stages = [each.model_copy(update={"steps": max(1, round(each.steps * self.longer))}) for each in recipe.stages]
        return recipe.model_copy(update={"stages": stages[: row.stages]})


def load_experiments(name_or_file: str) -> dict[str, Experiment]:
    """One, those named NAME-..., all that show `crops`, or `all`."""
    bundled = {path.stem: Experiment.from_toml(path, DEFINITIONS) for path in sorted(DEFINITIONS.glob("*.toml"))}
    chosen = {
        name: each
        for name, each in bundled.items()
        if name_or_file in (name, name.partition("-")[0], "all") or (name_or_file == "crops" and each.crops)
    }
    return chosen or {Path(name_or_file).stem: Experiment.from_toml(name_or_file, DEFINITIONS)}

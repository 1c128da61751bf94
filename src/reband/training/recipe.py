"""Recipes: what to train, on which data, and for how long."""

from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from reband.errors import RebandError
from reband.schema import Schema, describe_validation_error
from reband.training.config import Dataset, StageConfig
from reband.training.definitions import expand_definitions
from reband.training.objectives import ObjectiveSettings, Supervised

BUNDLED = Path(__file__).parent / "recipes"


class Stage(StageConfig):
    objective: ObjectiveSettings = Supervised()


class Recipe(Schema):
    description: str = ""
    seed: int = Field(0, ge=0, lt=2**63)
    normalise: bool = True  # restoring maps the image's own range to [0, 1]
    minutes: float | None = Field(None, gt=0)  # a budget, of which the stages' steps then only set the shares
    baseline: list[str] = []  # models, run in turn, that the result must beat on the validation crops
    datasets: dict[str, Dataset]
    stages: list[Stage] = Field(min_length=1)

    @field_validator("stages", mode="before")
    @classmethod
    def _carry_over(cls, stages: Any) -> Any:
        """A stage that leaves out its network, SFM or sources has those of the stage before."""
        if not (isinstance(stages, list) and all(isinstance(stage, dict) for stage in stages)):
            return stages
        kept = ("network", "sfm", "sources")
        return list(
            accumulate(stages, lambda before, stage: {key: before[key] for key in kept if key in before} | stage)
        )

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        for stage in self.stages:
            for name, source in stage.sources.items():
                if source.dataset not in self.datasets:
                    raise ValueError(f"source '{name}' names an undefined dataset, '{source.dataset}'")
                if source.scene and self.datasets[source.dataset].layout != "images":
                    raise ValueError(f"source '{name}': real pairs and repeats cannot have a scene")
        return self

    @classmethod
    def read_fields(cls, path: Path) -> dict[str, Any]:
        return expand_definitions(super().read_fields(path), path, BUNDLED)

    @classmethod
    def stored_in(cls, file: str | Path, fields: dict[str, Any]) -> Self:
        """That of a checkpoint or a card."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise RebandError(
                f"{file}: its recipe may need a newer reband: {describe_validation_error(error)}"
            ) from None

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def adjusted(
        self,
        *,
        steps: int | None = None,
        minutes: float | None = None,
        seed: int | None = None,
        sfm_rate: float | None = None,
        start_from: str | None = None,
    ) -> Self:
        """With another seed, SFM rate, starting model or budget; the stages keep their shares of it."""
        fields, total = self.as_data(), sum(stage.steps for stage in self.stages)
        if start_from:
            fields["stages"][0]["start_from"] = None if start_from == "none" else start_from
        for stage in fields["stages"]:
            stage["steps"] = max(1, round(stage["steps"] * (steps or total) / total))
            stage["sfm"]["rate"] = stage["sfm"]["rate"] if sfm_rate is None else sfm_rate
        fields["minutes"] = minutes or (None if steps else self.minutes)
        return self.model_validate(fields | {"seed": self.seed if seed is None else seed})


def list_bundled_recipes() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.toml"))


def load_recipe(name_or_file: str | Path) -> Recipe:
    return Recipe.from_toml(name_or_file, BUNDLED)

"""The parts of a recipe that the data and the objectives read."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from reband.degrade import Step
from reband.frequency import Masking
from reband.models import Architecture
from reband.schema import Schema
from reband.training.optimisers import Linear, Muon, Optimiser, Schedule


class Dataset(Schema):
    folder: str | Annotated[list[str], Field(min_length=1)] | None = None  # under the data directory
    synthetic: Literal["graphics", "patterns", "sprites", "spots", "cells"] | None = None
    # Pairs are input/NAME and truth/NAME; repeats of a field are a sub-directory, or NAME_1, NAME_2, ...
    layout: Literal["images", "pairs", "repeats"] = "images"
    rescale: list[Annotated[float, Field(ge=0.1, le=1)]] = Field([1], min_length=1)  # a copy at each size
    own_range: bool = True  # with `normalise`; false takes the type's range, and leaves the rest to `stretch`
    axes: str | None = None  # of every file, where they leave it open
    exclude: list[str] = []  # patterns of files to leave out, such as "19/*"
    credit: str = ""

    @property
    def directories(self) -> list[str]:
        return [self.folder] if isinstance(self.folder, str) else self.folder or []

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if (self.folder is None) == (self.synthetic is None) or (self.synthetic and self.layout != "images"):
            raise ValueError("expected either a folder with its layout, or synthetic")
        if self.layout != "images" and self.rescale != [1]:
            raise ValueError("only single images can be rescaled")
        if self.layout != "images" and isinstance(self.folder, list):
            raise ValueError("only single images can come from several folders")
        return self


class Source(Schema):
    """One kind of sample: crop -> `scene` (giving the target) -> SFM -> `degrade` (giving the input)."""

    dataset: str
    weight: float = Field(1, gt=0)
    scene: list[Step] = []
    degrade: list[Step] = []
    grey: float = Field(0, ge=0, le=1)  # the chance of grey stored as R=G=B
    stretch: float = Field(0, ge=0, le=1)  # the chance of the gain that a low-contrast image gets


class StageConfig(Schema):
    """All of a stage but its objective."""

    name: str | None = None  # for later stages to refer to
    network: Architecture
    start_from: str | None = None  # a stage or a model whose layers of matching shape are copied
    steps: int = Field(ge=1)
    batch: int = Field(8, ge=1)
    crop: int = Field(64, ge=1)  # in input pixels
    final_crop: int | None = Field(None, ge=1)  # the crop grows to this over the stage
    busiest_of: int = Field(1, ge=1, le=16)  # each crop is the most detailed of so many, as flat ones teach little
    transpose: bool = True  # false keeps rows as rows, for noise that has a direction
    validation_crops: int = Field(32, ge=1)  # shared among the sources, which get at least 32 each
    sfm: Masking
    sfm_apart: bool = False  # masks get their own random stream, so that every rate meets the same crops and noise
    optimiser: Optimiser = Muon()
    schedule: Schedule = Linear()
    sources: dict[str, Source] = Field(min_length=1)

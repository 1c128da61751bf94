"""The card: what a model file says about itself."""

from typing import Any, Literal

from pydantic import Field, field_validator

from reband.schema import Schema

FORMAT = 1
METADATA_KEY = "reband"


class Architecture(Schema):
    name: str
    arguments: dict[str, Any] = {}
    value_range: tuple[float, float] | None = None  # what the graph turns 0 and 1 into, if not the network's own

    @field_validator("value_range")
    @classmethod
    def _must_rise(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and ends[0] >= ends[1]:
            raise ValueError("expected a low and a higher value")
        return ends


class Sfm(Schema):
    mode: str
    rate: float


Policy = Literal["default", "fast", "sharpen", "no-sharpen"]


class GateCard(Schema):
    """The rows and columns of a gate's output."""

    experts: dict[str, str]  # each model's name, and the SHA-256 digest of the file that the gate trained on
    policies: list[Policy]


class Card(Schema):
    format: int = FORMAT
    description: str = ""
    architecture: Architecture
    scale: int = Field(ge=1)
    channels: Literal[1, 3]
    size_multiple: int = Field(ge=1)
    smallest_side: int = Field(1, ge=1)
    exact_tiling: bool = True  # false where a result depends on more than its margin, as with global pooling
    margin: int = Field(ge=0)  # input pixels of context that a tile needs on each side
    widest_layer: float = Field(gt=0)  # values per input pixel in the largest activation; sizes the tiles
    normalise: bool  # feed the image's own range as [0, 1], rather than its type's
    transposable: bool = True  # false where it has learnt which way the noise runs
    precision: Literal["float32", "float16", "int8"] = "float32"  # of the stored weights; int8 also computes so
    gate: GateCard | None = None  # set where the output is blend weights, not an image
    sfm: Sfm | None = None
    feature_network: str | None = None  # the backbone of a feature loss
    recipe: dict[str, Any] | None = None
    earlier_recipes: list[dict[str, Any]] = []  # of the model that `recipe` started from, oldest first
    data: list[str] = []  # credits
    scores: dict[str, float] = {}  # PSNR on held-out crops of each of the recipe's sources

"""The role of each bundled model."""

from dataclasses import dataclass
from typing import Literal

Condition = Literal["white", "shot", "camera", "grain", "unclear"]


@dataclass(frozen=True)
class Role:
    condition: Condition = "unclear"  # the noise that it specialises in, as `inspect` names it
    is_trained_on_jpeg: bool = True
    large_model: str | None = None  # replaces it at the best quality
    max_large_sigma: float = 0  # the strongest noise that `large_model` trained on, as a fraction of the range
    ensemble_size: int = 8  # the orientations that fit into eight times the default's time
    needs_quantized_ensemble: bool = False  # they fit only if the int8 model runs all but the first


ROLES = {
    "grey-x1-white": Role("white", False, "grey-x1-white-large", 25 / 255),
    "grey-x1-white-large": Role("white", False, ensemble_size=2),
    "grey-x1-shot": Role("shot"),
    "colour-x1-white": Role("white", False, "colour-x1-white-large", 64 / 255),
    "colour-x1-white-large": Role("white", False, ensemble_size=2, needs_quantized_ensemble=True),
    "colour-x1-camera": Role("camera"),
    "colour-x1-faint": Role("camera"),
    "colour-x1-grain": Role("grain"),
    "colour-x2-white": Role("white", False),
    "colour-x4-white": Role("white", False),
}
CLEAN_UPSCALERS = {2: "colour-x2-clean", 4: "colour-x4-clean"}


def get_role(name: str) -> Role:
    """Any other model has the default one."""
    return ROLES.get(name, Role())


def get_general_model(is_colour: bool, scale: int) -> str:
    """The one that trained on every kind of degradation, at scale 1, 2 or 4."""
    return f"colour-x{scale}" if is_colour or scale > 1 else "grey-x1"

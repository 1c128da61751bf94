"""What a stage optimises. Each kind is a recipe's settings, whose `start` gives the running objective."""

from typing import Annotated

from pydantic import Field

from reband.training.objectives.base import Objective
from reband.training.objectives.blind_spot import Noise2Self, Noise2Void
from reband.training.objectives.esrgan import Esrgan
from reband.training.objectives.gating import Gating
from reband.training.objectives.ikc import IkcEnlarger, IkcEstimators
from reband.training.objectives.kmsr import KernelGan, KernelPool
from reband.training.objectives.regression import Noise2Noise, Supervised, Transplant

ObjectiveSettings = Annotated[
    Supervised
    | Noise2Noise
    | Transplant
    | Noise2Self
    | Noise2Void
    | Esrgan
    | IkcEnlarger
    | IkcEstimators
    | KernelGan
    | KernelPool
    | Gating,
    Field(discriminator="kind"),
]

__all__ = ["Esrgan", "Gating", "Objective", "ObjectiveSettings", "Supervised"]

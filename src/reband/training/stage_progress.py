"""How far a stage has come, by its steps or by its time."""

from dataclasses import dataclass


@dataclass
class StageProgress:
    planned_steps: int
    seconds: float | None = None  # a budget that takes the steps' place
    step: int = 0  # finished so far
    elapsed: float = 0

    @property
    def progress(self) -> float:
        return min(1, self.elapsed / self.seconds) if self.seconds else self.step / self.planned_steps

    @property
    def steps(self) -> float:
        """How many there will be: under a budget of time, at the pace so far."""
        return self.step / self.progress if self.seconds and self.progress else self.planned_steps

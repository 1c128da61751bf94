"""Where a step of `reband train` goes: `training_speed.py DATA [--noisy]`."""

import sys
import tempfile
import time
from pathlib import Path

import torch
from common import best_times
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from reband.training import trainer
from reband.training.data.layout import TrainingOptions
from reband.training.data.reading import Store
from reband.training.objectives.sampler import Sampler
from reband.training.planning import plan_training

STEPS = 150


def main() -> None:
    plan = plan_training(Path(sys.argv[1]), TrainingOptions(noisy="--noisy" in sys.argv), Store())
    prepare, preparing, ends = Sampler.batch, [], []

    def timed(*arguments):
        start = time.perf_counter()
        batch = prepare(*arguments)
        preparing.append(time.perf_counter() - start)
        return batch

    def run(steps: int) -> None:
        with tempfile.TemporaryDirectory() as directory:
            recipe = plan.recipe.adjusted(steps=steps)
            trainer.fit(recipe, plan.splits, Path(directory, "run"), lambda status: ends.append(time.perf_counter()))

    Sampler.batch = timed
    with FlopCounterMode(display=False) as counter:
        run(20)
    work = sum(count for name, count in counter.get_flop_counts()["Global"].items() if "convolution" in str(name))
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        run(20)
    names = ("aten::convolution", "aten::convolution_backward")
    rate = work / sum(event.cpu_time_total for event in profiler.key_averages() if event.key in names) * 1e6
    run(STEPS)
    matrix = torch.rand(2048, 2048)
    peak = 2 * 2048**3 / best_times(lambda: matrix @ matrix, rounds=8)[0]
    seconds = ends[-2] - ends[-STEPS]  # the last step writes a checkpoint
    print(plan.summary)
    share = sum(preparing[1 - STEPS : -1]) / seconds
    print(f"A step takes {seconds / (STEPS - 2) * 1000:.0f} ms, {share:.1%} of it for the batch")
    print(f"Convolutions run at {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of a matrix product's {peak / 1e9:.0f}")


if __name__ == "__main__":
    main()

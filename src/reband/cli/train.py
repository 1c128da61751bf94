"""`reband train`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reband.cli.output import print_message, progress_bar

ModelOutput = Annotated[Path, Option("--output", "-o", help="The model file to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing model file.")]


def train(
    data: Annotated[Path, Argument(help="Clean images, input/ and truth/, or with --noisy, noisy images.")],
    output: ModelOutput,
    scale: Annotated[int | None, Option(min=1, max=8, help="Learn to enlarge this many times.")] = None,
    noisy: Annotated[bool, Option("--noisy", help="There are no clean images.")] = False,
    like: Annotated[Path | None, Option(help="Noisy images, whose noise is put on the clean ones.")] = None,
    minutes: Annotated[float | None, Option(help="Train for this long; 5 without a recipe.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Train for this many steps instead.")] = None,
    start: Annotated[str | None, Option(help="The model to start from, or none; else the matching one.")] = None,
    axes: Annotated[str | None, Option(help="What the files' dimensions are, such as TCYX.")] = None,
    recipe: Annotated[str | None, Option(help="A bundled recipe's name, or a TOML file.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**63 - 1, help="Use this seed, not the recipe's.")] = None,
    sfm_rate: Annotated[float | None, Option(min=0, max=1, help="Mask this share of the samples.")] = None,
    device: Annotated[str | None, Option(help="cuda, mps or cpu; else the first that there is.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a model on your images. If it is interrupted, the same command resumes it."""
    from reband.api import train_model

    is_first_process = os.environ.get("RANK", "0") == "0"  # under torchrun
    with progress_bar("Training", 1, shown=is_first_process) as show:
        train_model(
            data,
            output,
            scale=scale,
            noisy=noisy,
            like=like,
            minutes=minutes,
            steps=steps,
            start=start,
            axes=axes,
            recipe=recipe,
            seed=seed,
            sfm_rate=sfm_rate,
            device=device,
            overwrite=overwrite,
            progress=show,
            log=print_message,
        )

"""`reband import` and `reband export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reband.cli.output import print_message, progress_bar
from reband.cli.train import ModelOutput, Overwrite
from reband.errors import require_extra


def import_(
    file: Annotated[Path, Argument(help="A .pth or safetensors file of weights.")],
    arch: Annotated[str, Option(help="dncnn, memnet, unet, rcan or rrdb.")],
    output: ModelOutput,
    value_range: Annotated[
        tuple[float, float] | None, Option("--range", metavar="LOW HIGH", help="What black and white were in training.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn a public checkpoint into a model file."""
    from reband.models.model import add_model_suffix

    with require_extra("train"):
        from reband import training

    training.import_checkpoint(file, arch, add_model_suffix(output), value_range, overwrite=overwrite)
    print_message(f"Wrote {add_model_suffix(output)}")


def export(
    source: Annotated[str, Argument(help="A MODEL.onnx.checkpoint of reband train, or with --precision a model.")],
    output: ModelOutput,
    precision: Annotated[str | None, Option(help="float16 halves the file; int8 is what --quality fast runs.")] = None,
    data: Annotated[Path | None, Option(help="For int8: the folder that the model was trained on.")] = None,
    steps: Annotated[int, Option(min=0, help="For int8: how long to train it for its coarser arithmetic.")] = 800,
    overwrite: Overwrite = False,
) -> None:
    """Turn an unfinished training run into a model file, or a model into a smaller one."""
    from reband.models.model import add_model_suffix

    with require_extra("train"):
        from reband import training
        from reband.training.export.precision import derive

    if precision:
        with progress_bar("Training", steps, shown=precision == "int8") as show:
            derive(source, add_model_suffix(output), precision, data, steps, show, overwrite=overwrite)
    else:
        training.export_checkpoint(Path(source), add_model_suffix(output), overwrite=overwrite)
    print_message(f"Wrote {add_model_suffix(output)}")

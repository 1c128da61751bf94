"""`reband fit-mixture`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reband.cli.output import print_message
from reband.errors import RebandError, require_extra


def fit_mixture(
    folder: Annotated[Path, Argument(help="Clean photographs.")],
    output: Annotated[Path, Option("--output", "-o", help="The .npz file to write.")],
    components: Annotated[int, Option(min=1, max=1000, help="Gaussians in the mixture.")] = 200,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
) -> None:
    """Fit EPLL's prior, as the bundled one was."""
    from reband.io.atomic import atomic_write
    from reband.io.discovery import find_images
    from reband.io.storage import read_file
    from reband.ops.casting import get_full_scale

    with require_extra("classical"):
        from reband.classical import mixture

    photographs = (read_file(path)[0].to_single_plane() for path in find_images(folder))
    planes = [each[..., :3].mean(axis=2, dtype="f4") / get_full_scale(each.dtype) for each in photographs]
    if not planes or min(min(plane.shape) for plane in planes) < mixture.SIDE:
        raise RebandError(f"{folder}: expected photographs of at least {mixture.SIDE} pixels a side")
    with atomic_write(output, overwrite=overwrite) as file:
        mixture.fit_mixture(planes, components, batch=1000 * components).save(file)
    print_message(f"Wrote {output}")

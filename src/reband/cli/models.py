"""`reband models`."""

from typing import Annotated

from typer import Argument

from reband.cli.output import print_message


def models(
    model: Annotated[str | None, Argument(help="A model's name or file, to print its card as JSON.")] = None,
) -> None:
    """List the bundled models, or show one model's card."""
    from reband.classical import CLASSICAL
    from reband.models import list_bundled_names, load_model, locate_model, open_model

    if model in CLASSICAL:
        print_message(f"{model} is a classical method, which has no card. {CLASSICAL[model]}.")
        return
    if model:
        for line in open_model(locate_model(model)).card.model_dump_json(indent=2).splitlines():
            print_message(line)
        return
    descriptions = {name: load_model(name).card.description for name in list_bundled_names()} | CLASSICAL
    width = max(map(len, descriptions))
    for name, description in descriptions.items():
        print_message(f"{name:<{width}} {description}")

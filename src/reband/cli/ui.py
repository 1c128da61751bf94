"""`reband ui`."""

import threading
import webbrowser
from typing import Annotated

from typer import Option

from reband.cli.output import print_message
from reband.errors import require_extra


def ui(
    port: Annotated[int, Option(min=0, max=65535, help="Listen here; 0 takes any free port.")] = 0,
    browser: Annotated[bool, Option(help="Open the page in the browser.")] = True,
    model: Annotated[list[str] | None, Option(help="A model file to offer too; may be repeated.")] = None,
) -> None:
    """Open a local page that shows the result before you save it."""
    with require_extra("ui"):
        from reband.ui.server import serve

    def ready(address: str) -> None:
        print_message(f"reband is at {address} (Ctrl-C ends it)")
        if browser:  # a text browser would hold the thread that must answer it
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve(port, model or [], ready)

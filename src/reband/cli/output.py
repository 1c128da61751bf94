"""What the commands show."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def escape_unprintable(text: str) -> str:
    """One line, in which a file's name cannot act as a terminal command."""
    escaped = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def print_message(text: str) -> None:
    print(escape_unprintable(text), flush=True)


def print_error(text: str) -> None:
    print(f"reband: {escape_unprintable(text)}", file=sys.stderr, flush=True)


@contextmanager
def progress_bar(label: str, total: float, shown: bool = True) -> Iterator[Callable[[float], None]]:
    """Yields a function that is told how much is done. Draws only on a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, speed_estimate_period=120) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)

"""Saving: the command line's own task, in a thread that can be watched and cancelled."""

import glob
import re
import shlex
import sys
import threading
from concurrent.futures import CancelledError
from pathlib import Path

from reband.batch.jobs import Job
from reband.batch.task import FileTask
from reband.inference.settings import MAX_PIXELS, Settings


class SaveTask(threading.Thread):
    def __init__(self, job: Job, settings: Settings, name: str) -> None:
        super().__init__(daemon=True)
        self.job, self.download_name, self.progress, self.error, self.notice = job, name, 0.0, "", ""
        self.cancelled, self._task = threading.Event(), FileTask.prepare(settings, False, MAX_PIXELS)
        self.start()

    def run(self) -> None:
        outcome = self._task(self.job, self._advance)
        message = outcome.message.removeprefix(f"{self.job.source}: ")
        self.error, self.notice = (message, "") if outcome.status == "failed" else ("", message)
        if self.cancelled.is_set():
            self.job.destination.unlink(missing_ok=True)

    def _advance(self, share: float) -> None:
        if self.cancelled.is_set():
            raise CancelledError
        self.progress += share


def format_command(name: str, settings: Settings) -> str:
    words, defaults = ["reband", "restore", f"./{name}" if name.startswith("-") else name], Settings()
    for key in ("scale", "strength", "quality", "model"):
        if (value := getattr(settings, key)) != getattr(defaults, key):
            words += [f"--{key}", str(value)]
    return " ".join(map(_quote_for_windows, words)) if sys.platform == "win32" else shlex.join(words)


def _quote_for_windows(word: str) -> str:
    """For both cmd and PowerShell. What either expands in double quotes becomes a wildcard, which reband matches."""
    if re.fullmatch(r"[\w.\\/:-]+", word):
        return word
    return '"' + re.sub('[$`%!"\u201c-\u201e\0-\x1f]', "?", glob.escape(word)) + '"'


def make_stored_name(name: str) -> str:
    """Nothing of a user's file name reaches the disk but a plain suffix, which tells some formats apart."""
    suffix = Path(name).suffix.lower()
    return f"image{suffix}" if suffix[1:].isascii() and suffix[1:].isalnum() and len(suffix) < 8 else "image"

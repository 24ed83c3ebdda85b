"""Progress of long work, on stderr."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

# A stage that ends sooner than this leaves no line behind.
_WORTH_A_LINE = 1.0


@contextmanager
def stage(title: str) -> Iterator[Callable[[str], None]]:
    """Show `title` while the block runs. Yields a function that adds a detail to it."""
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    started = shown = time.monotonic()
    # Stages that run side by side would fight over one line.
    alone = threading.current_thread() is threading.main_thread()
    if alone and console.is_terminal and sys.stderr.isatty():
        with console.status(Text(title)) as status:
            yield lambda detail: status.update(Text(f"{title}: {detail}"))
    else:

        def log(detail: str) -> None:
            nonlocal shown
            if time.monotonic() - shown > 10:
                shown = time.monotonic()
                console.print(f"{title}: {detail}")

        yield log
    if (seconds := time.monotonic() - started) >= _WORTH_A_LINE:
        console.print(f"{title} ({seconds:.0f} s)", style="dim")

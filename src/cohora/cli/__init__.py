"""Arguments and terminal output. Each command calls the Python function of the same name."""

import atexit
import gc
import signal
import sys
import warnings

from cohora.cli.commands import app
from cohora.errors import CohoraError, CohoraWarning
from cohora.temporary import remove_abandoned_directories

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def main() -> None:
    # The libraries bring a million lasting objects. Searching those for garbage, as they load and
    # again on leaving, would take over a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        # A console that cannot show a user's text must not turn a result into a crash.
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    warnings.showwarning = _show_warning
    warnings.simplefilter("default", CohoraWarning)
    for number in _TERMINATION_SIGNALS:
        # nohup starts the process with SIGHUP ignored, and it must stay so.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _exit_on_signal)
    remove_abandoned_directories()
    try:
        app(prog_name="cohora")
    except CohoraError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"Error: {where}{error.strerror or error}. Nothing was written.", file=sys.stderr)
        sys.exit(2)


def _exit_on_signal(received: int, frame: object) -> None:
    """Unwind the stack, so that temporary and staging directories are removed."""
    # A closing terminal and its shell each send SIGHUP; the second must not abort the cleanup.
    for number in _TERMINATION_SIGNALS:
        signal.signal(number, lambda *_: None)
    sys.exit(128 + received)


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    print(f"Note: {message}", file=sys.stderr)

"""The command line. Only a running command imports the numerical stack, so that `--help` answers at once."""

import io
import signal
import sys

from .app import app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A label must not fail a command in an ASCII terminal.
    # Unwinding removes an unfinished output file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app(prog_name="bayesppl")

"""Runs a function as a command, with a sentence in place of a traceback for the user's own faults."""

import io
import signal
import sys
from collections.abc import Callable

import tyro

from benchmark import BenchmarkError


def run_command(main: Callable[..., int]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the runs save, as after Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may hold letters that the output lacks
    words = sys.argv[1:]
    if "--flags" in words[:-1]:  # its value starts with dashes, and would be taken for the next option
        at = words.index("--flags")
        words[at : at + 2] = [f"--flags={words[at + 1]}"]
    try:
        sys.exit(tyro.cli(main, args=words))
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Training carries on with the same command.")

"""Measures the scripts: learning curves, comparisons, and speed beside Stable-Baselines3."""

import io
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import tyro

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = ("ppo_discrete", "ppo_atari", "ppo_continuous_beta")


class BenchmarkError(Exception):
    """A fault in the user's files or flags, shown without a traceback."""


def child_variables(**variables: str) -> dict[str, str]:
    """The environment for a script's process, in which it finds this checkout from any folder."""
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": search_path} | variables


def run_command(main: Callable[..., int]) -> None:
    """Run a function as a command. The user's own faults get a sentence, not a traceback."""
    # So that the runs save, as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name may hold letters that the output lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:]
    if (
        "--flags" in words[:-1]
    ):  # its value starts with dashes, and would be taken for the next option
        at = words.index("--flags")
        words[at : at + 2] = [f"--flags={words[at + 1]}"]
    try:
        sys.exit(tyro.cli(main, args=words))
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Training carries on with the same command.")

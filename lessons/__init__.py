"""Teaches PPO from the scripts themselves: a lab, exercises, and checks of a reader's copy."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

import tyro

SCRIPTS = DISCRETE, ATARI, BETA = "ppo_discrete", "ppo_atari", "ppo_continuous_beta"


class LessonError(Exception):
    """A fault in the user's files or flags, shown without a traceback."""


def read_script(name: str) -> str:
    """The source of one of the scripts, from the checkout or from where it is installed."""
    spec = importlib.util.find_spec(name) if name in SCRIPTS else None
    if not (spec and spec.origin):
        raise LessonError(f"{name} is not one of {', '.join(SCRIPTS)}")
    return Path(spec.origin).read_text(encoding="utf-8")


def write_new(path: Path, source: str) -> None:
    if path.suffix != ".py":
        raise LessonError(f"{path} must end in .py")
    if path.exists():  # it may hold a student's work
        raise LessonError(f"{path} exists already: choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source, encoding="utf-8")


def run_command(main: Callable[..., int]) -> None:
    try:
        sys.exit(tyro.cli(main))
    except (LessonError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped.")

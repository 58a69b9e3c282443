"""Measures the scripts: learning curves, comparisons of variants, and speed beside Stable-Baselines3."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = ("ppo_discrete", "ppo_atari", "ppo_continuous_beta")


class BenchmarkError(Exception):
    """A fault in the user's files or flags, shown without a traceback."""


def child_variables(**variables: str) -> dict[str, str]:
    """The environment for a script's process, in which it finds this checkout from any folder."""
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": search_path} | variables

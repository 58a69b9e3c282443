"""Imports the script, or the copy of one, that an example is given."""

import importlib.util
import sys
from pathlib import Path
from typing import Any


def import_script(script: str) -> Any:
    """By its path, such as mine.py, or by the name of one of ours, such as ppo_discrete."""
    if script in ("ppo_discrete", "ppo_atari", "ppo_continuous_beta"):
        return importlib.import_module(script)
    path = Path(script).expanduser()
    spec = importlib.util.spec_from_file_location("ppo_copy", path)
    if not (path.is_file() and spec and spec.loader):
        sys.exit(f"error: {script} is not a .py file")
    sys.path.append(str(path.resolve().parent))  # a copy may import its neighbours
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, "load_agent"):
        sys.exit(f"error: {script} is not a whole copy of one of the scripts")
    return module

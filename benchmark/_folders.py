"""Reads what a script leaves in its run folder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmark.suites import BenchmarkError


def read_checkpoint(folder: Path) -> dict[str, Any]:
    """How far the run got, and how it was made. Older checkpoints have no setup."""
    path = folder / "checkpoint.pt"
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        progress = {name: saved[name] for name in ("global_step", "num_episodes", "settings")}
    except Exception as error:  # torch has no one error for a damaged file
        raise BenchmarkError(f"{path} is unreadable, cut short or not a checkpoint of these scripts") from error
    return progress | {"setup": saved.get("setup", {})}


def read_episodes(folder: Path, count: int | None) -> np.ndarray:
    """Rows of step and return. A killed run logs more than its checkpoint counts, and the last may be torn."""
    if count == 0:
        return np.empty((0, 2))
    path = folder / "episodes.csv"
    try:
        header, *lines = [line for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()] or [""]
        if not header.startswith("global_step,episodic_return"):
            raise ValueError("its first line must start with global_step,episodic_return")
        if len(lines) < (count or 0):
            raise ValueError(f"it has {len(lines)} of the {count} episodes that the checkpoint counts")
        rows = np.loadtxt(lines[:count], delimiter=",", usecols=(0, 1), ndmin=2) if lines else np.empty((0, 2))
        if not np.isfinite(rows).all() or (np.diff(rows[:, 0]) < 0).any():
            raise ValueError("its numbers must be finite, and its steps in order")
    except ValueError as error:
        raise BenchmarkError(f"{path} is not as the run wrote it: {error}") from error
    return rows

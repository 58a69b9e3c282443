"""Reads the curves that a run logged for TensorBoard."""

import re
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

VITALS = {"approx_kl": "KL", "entropy": "Entropy", "explained_variance": "Explained variance"}


def read_losses(folder: Path, until: float) -> dict[str, np.ndarray]:
    """Rows of step and value for each curve under losses/. A resume replaces a killed run's."""
    points: dict[str, dict[int, float]] = {}
    files = [path for path in folder.glob("events.*") if re.search(r"\.\d+\.\d+$", path.name)]
    pieces = [list(read_points(path)) for path in files]
    for _, tag, step, value in sorted(point for piece in pieces for point in piece):
        if step <= until:
            points.setdefault(tag, {})[step] = value
    return {tag: np.array(sorted(own.items())) for tag, own in points.items()}


def read_points(path: Path) -> list[tuple[float, str, int, float]]:
    return [
        (event.wall_time, value.tag.removeprefix("losses/"), event.step, value.simple_value)
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
        if value.tag.startswith("losses/")
    ]


def note_vitals(folder: Path, until: float) -> dict[str, str]:
    """The medians over a run that help to explain its score, as notes for its result."""
    curves = read_losses(folder, until)
    values = {name: curves[name][:, 1] for name in VITALS if name in curves}
    finite = {name: own[np.isfinite(own)] for name, own in values.items()}
    return {name: f"{np.median(own):.6g}" for name, own in finite.items() if len(own)}

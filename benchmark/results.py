"""The stored form of a run: a last-100 curve in a small CSV, under '# name: value' lines that say how it was made."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmark.suites import BenchmarkError, Job, _digest

STORED = Path(__file__).with_name("results")
HEADER = "step,mean_return"
_REPLACED = "replaced"  # the subfolder for results that another run took the place of


@dataclass
class Result:
    notes: dict[str, str]  # command, code, device, precision, backend, commit, packages, hardware, steps, status
    curve: np.ndarray  # rows of step and last-100 mean; none if no episode has finished

    @property
    def finished(self) -> bool:
        return self.notes["status"] == "finished"


def last_100_curve(episodes: np.ndarray, steps: int, reached: int) -> np.ndarray:
    """The mean of the last 100 episodes at each hundredth of a run, and where it stopped."""
    grid = [step for step in (steps * part // 100 for part in range(1, 100)) if step < reached] + [reached]
    counts = np.searchsorted(episodes[:, 0], grid, side="right")
    rows = [(step, episodes[max(0, n - 100) : n, 1].mean()) for step, n in zip(grid, counts, strict=True) if n]
    return np.array(rows).reshape(-1, 2)


def write_result(folder: Path, job: Job, result: Result) -> None:
    """Store the result. One of another run that lies in its place moves to the subfolder replaced."""
    lines = [f"# {name}: {value}" for name, value in result.notes.items()]
    lines += [HEADER, *(f"{step:.0f},{score:.3f}" for step, score in result.curve)]
    folder.mkdir(parents=True, exist_ok=True)
    path, temporary = folder / f"{job.name}.csv", folder / f"{job.name}.tmp"
    temporary.write_text("\n".join(lines) + "\n", encoding="utf-8")
    if path.exists() and not _carries_on(_read_file(temporary), _read_file(path)):
        _set_aside(folder, job)
    temporary.replace(path)


def _set_aside(folder: Path, job: Job) -> Path:
    path = folder / f"{job.name}.csv"
    (folder / _REPLACED).mkdir(exist_ok=True)
    return path.replace(folder / _REPLACED / f"{job.name}-{_digest(path.read_text(encoding='utf-8'))}.csv")


def _carries_on(new: Result, old: Result) -> bool:
    """Whether the new result is the old one, or a later piece of the same run."""
    same_code = "code" not in old.notes or new.notes.get("code", "").startswith(old.notes["code"])
    if new.notes["command"] != old.notes["command"] or not same_code:
        return False
    if old.finished:
        return np.array_equal(new.curve, old.curve)
    shared = old.curve[:-1]  # the last row is where that piece stopped, which is off the grid
    return np.array_equal(new.curve[: len(shared)], shared) and _reached(new) >= _reached(old)


def _reached(result: Result) -> float:
    return result.curve[-1, 0] if len(result.curve) else float(result.notes.get("steps", 0))


def read_result(folder: Path, job: Job) -> Result | None:
    """The job's result, or None if there is none for its present command."""
    path = folder / f"{job.name}.csv"
    if not path.exists():
        return None
    result = _read_file(path)
    return result if result.notes["command"] == job.command and job.code in ("", result.notes.get("code")) else None


def _read_file(path: Path) -> Result:
    try:
        lines = [line for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
        if HEADER not in lines:
            raise ValueError(f"it has no line {HEADER}")
        start = lines.index(HEADER)
        notes = {name: value for name, _, value in (line.removeprefix("# ").partition(": ") for line in lines[:start])}
        rows = lines[start + 1 :]
        curve = np.loadtxt(rows, delimiter=",", ndmin=2) if rows else np.empty((0, 2))
        if curve.shape[1] != 2 or not np.isfinite(curve).all() or not {"command", "status"} <= notes.keys():
            raise ValueError("it needs a command, a status and two columns of numbers")
    except ValueError as error:
        raise BenchmarkError(f"{path} is not as the runner wrote it: {error}") from error
    return Result(notes, curve)

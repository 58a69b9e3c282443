"""The stored form of a run: a last-100 curve in a small CSV, under '# name: value' lines that say how it was made."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmark import BenchmarkError
from benchmark.readers import read_table
from benchmark.suites import Job, digest

STORED = Path(__file__).with_name("results")
SAME_WEIGHTS = tomllib.loads(Path(__file__).with_name("same_weights.toml").read_text(encoding="utf-8"))
COLUMNS = ["step", "mean_return"]
SETUP = ("device", "precision", "backend")


@dataclass
class Result:
    notes: dict[str, str]  # command, code, device, precision, backend, commit, packages, hardware, steps, status
    curve: np.ndarray  # rows of step and last-100 mean; none if no episode has finished
    stale: bool = False  # made by other code than its job would run now

    @property
    def finished(self) -> bool:
        return self.notes["status"] == "finished"

    @property
    def reached(self) -> float:
        return self.curve[-1, 0] if len(self.curve) else float(self.notes.get("steps", 0))

    @property
    def in_same_weights_record(self) -> bool:
        return self.notes.get("code") == SAME_WEIGHTS["stored_code"]


def last_100_curve(episodes: np.ndarray, steps: int, reached: int) -> np.ndarray:
    """The mean of the last 100 episodes at each hundredth of a run, and where it stopped."""
    grid = [step for step in (steps * part // 100 for part in range(1, 100)) if step < reached] + [reached]
    counts = np.searchsorted(episodes[:, 0], grid, side="right")
    rows = [(step, episodes[max(0, n - 100) : n, 1].mean()) for step, n in zip(grid, counts, strict=True) if n]
    return np.array(rows).reshape(-1, 2)


def write_result(folder: Path, job: Job, result: Result) -> None:
    """Store the result, with every digit. One of another run that lies in its place moves to replaced/."""
    lines = [f"# {name}: {value}" for name, value in result.notes.items()]
    lines += [",".join(COLUMNS), *(f"{step:.0f},{score!r}" for step, score in result.curve.tolist())]
    folder.mkdir(parents=True, exist_ok=True)
    path, temporary = folder / f"{job.name}.csv", folder / f"{job.name}.tmp"
    temporary.write_text("\n".join(lines) + "\n", encoding="utf-8")
    if path.exists() and not carries_on(result, read_result_file(path)):
        (folder / "replaced").mkdir(exist_ok=True)
        kept = path.replace(folder / "replaced" / f"{job.name}-{digest(path.read_text(encoding='utf-8'))}.csv")
        print(f"The earlier result is kept as {kept}")
    temporary.replace(path)


def carries_on(new: Result, old: Result) -> bool:
    """Whether the new result is the old one, or a later piece of the same run."""
    if any(new.notes.get(name) != old.notes.get(name) for name in ("command", "code")):
        return False
    if old.finished:
        return np.array_equal(new.curve, old.curve)
    shared = old.curve[:-1]  # the last row is where that piece stopped, which is off the grid
    return np.array_equal(new.curve[: len(shared)], shared) and new.reached >= old.reached


def read_results(folder: Path, jobs: list[Job]) -> list[Result]:
    """The results that there are for the jobs' present commands, stale ones included."""
    results = []
    for job in jobs:
        path = folder / f"{job.name}.csv"
        if path.exists() and (result := read_result_file(path)).notes["command"] == job.command:
            same_weights = result.in_same_weights_record and job.code == SAME_WEIGHTS["current_code"]
            result.stale = result.notes.get("code") != job.code and not same_weights
            results.append(result)
    return results


def read_result_file(path: Path) -> Result:
    curve, notes = read_table(path, COLUMNS), {}
    for line in path.read_text(encoding="utf-8-sig").splitlines():
        if line.startswith("# "):
            name, _, value = line.removeprefix("# ").partition(": ")
            notes[name] = value
    if not {"command", "status"} <= notes.keys():
        raise BenchmarkError(f"{path} is not as the runner wrote it: it needs a command and a status")
    return Result(notes, curve)

"""Reads a run's curve from its folder, and stores it as a small CSV with notes on its making."""

import csv
import math
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmark import BenchmarkError
from benchmark.curves import note_vitals
from benchmark.suites import Job, digest

STORED = Path(__file__).with_name("results")
COLUMNS = ["step", "mean_return"]
SETUP = ("device", "precision", "backend")
WINDOW = "the last 100 episodes, within an eighth of the run"
ORIGIN = "origin.txt"  # in a run's folder: the notes of each of its pieces
GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")  # may hold a thousands separator


@dataclass
class Result:
    notes: dict[str, str]  # on its making, its status, and the medians of a few curves
    curve: np.ndarray  # rows of step and last-100 mean; none if no episode has finished
    stale: bool = False  # made by other code than its job would run now

    @property
    def finished(self) -> bool:
        return self.notes["status"] == "finished"

    @property
    def reached(self) -> float:
        return self.curve[-1, 0] if len(self.curve) else float(self.notes.get("steps", 0))


@dataclass
class RunFolder:
    """What a run's checkpoint says of it."""

    path: Path
    script: str
    settings: dict[str, Any]
    setup: dict[str, str]  # empty in format 1
    reached: int
    num_episodes: int
    batch_size: int

    def result_at(self, steps: int) -> Result:
        finished = self.reached > max(0, steps - self.batch_size)  # it runs whole batches
        curve = last_100_curve(
            read_episodes(self.path, self.num_episodes), steps, min(steps, self.reached)
        )
        notes = note_vitals(self.path, min(steps, self.reached))
        return Result(notes | {"status": "finished" if finished else "partial"}, curve)


def read_run_folder(folder: Path) -> RunFolder:
    path = folder / "checkpoint.pt"
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        settings, setup = saved["settings"], saved.get("setup", {})
        batch_size = settings["num_envs"] * settings["num_steps"]
        progress = saved["global_step"], saved["num_episodes"]
        return RunFolder(folder, saved["script"], settings, setup, *progress, batch_size)
    except Exception as error:  # torch has no one error for a damaged file
        raise BenchmarkError(
            f"{path} is unreadable, cut short or not a checkpoint of these scripts"
        ) from error


def read_episodes(folder: Path, count: int | None) -> np.ndarray:
    """Rows of step and return. A killed run logs more than it saves, and the last may be torn."""
    path = folder / "episodes.csv"
    episodes = (
        np.empty((0, 2))
        if count == 0
        else read_table(path, ["global_step", "episodic_return"], count)
    )
    if len(episodes) < (count or 0):
        raise BenchmarkError(
            f"{path} has {len(episodes)} of the {count} episodes that the checkpoint counts"
        )
    if (np.diff(episodes[:, 0]) < 0).any():
        raise BenchmarkError(f"{path} is not in the order of its steps")
    return episodes


def last_100_curve(episodes: np.ndarray, steps: int, reached: int) -> np.ndarray:
    """The score at each hundredth of a run, and where it stopped."""
    grid = [step for step in (steps * part // 100 for part in range(1, 100)) if step < reached] + [
        reached
    ]
    counts = np.searchsorted(episodes[:, 0], grid, side="right")
    rows = [(step, score(episodes[:n], steps)) for step, n in zip(grid, counts, strict=True) if n]
    return np.array(rows).reshape(-1, 2)


def score(episodes: np.ndarray, steps: int) -> float:
    """The mean of the last 100, less any that ended over an eighth of the run before the last.

    In a short run, 100 episodes would reach back to when the agent knew nothing.
    """
    ends, returns = episodes[-100:].T
    return returns[ends >= ends[-1] - steps / 8].mean()


def is_stored(results: Path) -> bool:
    """Whether the folder is among those that come with the repository."""
    return results.resolve().is_relative_to(STORED.resolve())


def store_run(job: Job, folder: Path, results: Path) -> None:
    """Store the job's curve as far as it got. The peer has no checkpoint, and is stored whole."""
    steps = job.task.steps
    reached, count, finished = steps, None, True
    if not job.peer:
        run = read_run_folder(folder)
        note_origin(folder, run.setup)
        reached, count = run.reached, run.num_episodes
        finished = reached >= steps or reached + run.batch_size > (job.task.schedule or steps)
    if reached:
        notes = {
            "command": job.command,
            "code": job.code,
            **read_notes(folder / ORIGIN),
            "steps": str(reached),
            "window": WINDOW,
            **note_vitals(folder, reached),
        }
        if job.probe and is_stored(results):
            notes["probe"] = job.probe
        notes["status"] = "finished" if finished else "partial"
        write_result(
            results,
            job,
            Result(notes, last_100_curve(read_episodes(folder, count), steps, reached)),
        )


def write_result(folder: Path, job: Job, result: Result) -> None:
    """Store the result, with every digit. Another run's that is in its place moves to replaced/."""
    folder.mkdir(parents=True, exist_ok=True)
    path, temporary = folder / f"{job.name}.csv", folder / f"{job.name}.tmp"
    rows = [",".join(COLUMNS), *(f"{step:.0f},{score!r}" for step, score in result.curve.tolist())]
    temporary.write_text(format_notes(result.notes) + "\n".join(rows) + "\n", encoding="utf-8")
    if path.exists() and not carries_on(result, read_result_file(path)):
        (folder / "replaced").mkdir(exist_ok=True)
        kept = path.replace(
            folder / "replaced" / f"{job.name}-{digest(path.read_text(encoding='utf-8'))}.csv"
        )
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
            current = {"code": job.code, "window": WINDOW}
            if "probe" in result.notes:
                current = {"probe": job.probe}
            result.stale = any(result.notes.get(name) != current[name] for name in current)
            results.append(result)
    return results


def read_result_file(path: Path) -> Result:
    curve, notes = read_table(path, COLUMNS), read_notes(path)
    if not {"command", "status"} <= notes.keys():
        raise BenchmarkError(
            f"{path} is not as the runner wrote it: it needs a command and a status"
        )
    return Result(notes, curve)


def format_notes(notes: dict[str, str]) -> str:
    return "".join(f"# {name}: {value}\n" for name, value in notes.items())


def note_origin(folder: Path, notes: dict[str, str]) -> None:
    with (folder / ORIGIN).open("a", encoding="utf-8") as file:
        file.write(format_notes(notes))


def read_notes(path: Path) -> dict[str, str]:
    """A name that is noted more than once gets each value that it has had."""
    pairs = dict.fromkeys(
        re.findall(r"^# (\w+): (.*)", path.read_text(encoding="utf-8-sig"), re.MULTILINE)
    )
    return {name: "; ".join(value for other, value in pairs if other == name) for name, _ in pairs}


def read_table(path: Path, columns: list[str], count: int | None = None) -> np.ndarray:
    """The first count rows of these columns, of which the first holds steps."""
    try:
        cells = read_cells(path.read_text(encoding="utf-8-sig").splitlines(), columns, count)
        # A cell such as 1,5 shows that the file's commas are decimal; 1,234 could be either.
        decimal_comma = any(
            "," in cell and "." not in cell and not GROUPED.fullmatch(cell) for _, _, cell in cells
        )
        return np.reshape([read_number(*cell, decimal_comma) for cell in cells], (-1, len(columns)))
    except UnicodeError as error:
        raise BenchmarkError(f"cannot read {path}: save it as UTF-8") from error
    except (ValueError, csv.Error) as error:
        raise BenchmarkError(f"cannot read {path}: {error}") from error


def read_cells(
    lines: list[str], columns: list[str], count: int | None
) -> list[tuple[int, str, str]]:
    """Each cell's line number, column and text, past the header and without empty rows."""
    for start, delimiter in product(range(len(lines)), ",;\t"):
        names = [
            name.strip().lower() for name in next(csv.reader([lines[start]], delimiter=delimiter))
        ]
        if set(columns) <= set(names):
            break
    else:
        raise ValueError(f"it needs a header with {','.join(columns)}")
    numbered = enumerate(csv.reader(lines[start + 1 :], delimiter=delimiter), start + 2)
    rows = [(line, row) for line, row in numbered if "".join(row).strip()]
    cells = []
    for line, row in rows[:count]:
        if len(row) != len(names):
            raise ValueError(f"line {line} has {len(row)} cells, and the header has {len(names)}")
        cells += [(line, column, row[names.index(column)].strip()) for column in columns]
    return cells


def read_number(line: int, column: str, cell: str, decimal_comma: bool) -> float:
    if column == "std_return" and not cell:  # one run has no spread
        return 0.0
    problem, is_step = f"line {line}: {column} is {cell!r}", column.endswith("step")
    if ("." if decimal_comma else ",") in cell or (is_step and GROUPED.fullmatch(cell)):
        raise ValueError(
            f"{problem}: write numbers with a decimal point and no thousands separator"
        )
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        raise ValueError(f"{problem}, not a number") from None
    if not math.isfinite(number) or (is_step and number % 1):
        raise ValueError(f"{problem}: steps must be whole numbers, and returns finite")
    return number

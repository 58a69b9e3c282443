"""Reads what the benchmark is given: tables as people save them, run folders, and published curves."""

import csv
import math
import re
import tomllib
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmark import BenchmarkError
from benchmark.suites import file_name

PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))
GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")  # may hold a thousands separator


class Reference(NamedTuple):
    label: str
    curve: np.ndarray  # rows of step and mean, and for an overlay the spread
    metric: str = ""


def read_table(path: Path, columns: list[str], count: int | None = None) -> np.ndarray:
    """The first count rows of these columns, of which the first holds steps."""
    try:
        cells = read_cells(path.read_text(encoding="utf-8-sig").splitlines(), columns, count)
        # One cell such as 1,5 shows that the file's commas are decimal; 1,234 alone could be either.
        decimal_comma = any("," in cell and "." not in cell and not GROUPED.fullmatch(cell) for _, _, cell in cells)
        numbers = [read_number(*cell, decimal_comma) for cell in cells]
    except UnicodeError as error:
        raise BenchmarkError(f"cannot read {path}: save it as UTF-8") from error
    except (ValueError, csv.Error) as error:
        raise BenchmarkError(f"cannot read {path}: {error}") from error
    return np.reshape(numbers, (-1, len(columns)))


def read_cells(lines: list[str], columns: list[str], count: int | None) -> list[tuple[int, str, str]]:
    """Each cell's line number, column and text. Lines above the header and empty rows are passed over."""
    for start, delimiter in product(range(len(lines)), ",;\t"):
        names = [name.strip().lower() for name in next(csv.reader([lines[start]], delimiter=delimiter))]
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
        raise ValueError(f"{problem}: write numbers with a decimal point and no thousands separator")
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        raise ValueError(f"{problem}, not a number") from None
    if not math.isfinite(number) or (is_step and number % 1):
        raise ValueError(f"{problem}: steps must be whole numbers, and returns finite")
    return number


def read_checkpoint(folder: Path) -> dict[str, Any]:
    """How far the run got, and how it was made. Format 1 has no setup."""
    path = folder / "checkpoint.pt"
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        progress = {name: saved[name] for name in ("global_step", "num_episodes", "settings")}
        batch_size = saved["settings"]["num_envs"] * saved["settings"]["num_steps"]
    except Exception as error:  # torch has no one error for a damaged file
        raise BenchmarkError(f"{path} is unreadable, cut short or not a checkpoint of these scripts") from error
    return progress | {"batch_size": batch_size, "setup": saved.get("setup", {})}


def read_episodes(folder: Path, count: int | None) -> np.ndarray:
    """Rows of step and return. A killed run logs more than its checkpoint counts, and the last may be torn."""
    path = folder / "episodes.csv"
    episodes = np.empty((0, 2)) if count == 0 else read_table(path, ["global_step", "episodic_return"], count)
    if len(episodes) < (count or 0):
        raise BenchmarkError(f"{path} has {len(episodes)} of the {count} episodes that the checkpoint counts")
    if (np.diff(episodes[:, 0]) < 0).any():
        raise BenchmarkError(f"{path} is not in the order of its steps")
    return episodes


def without_version(name: str) -> str:
    return re.sub(r"-v\d+$", "", name)


def read_published(env_id: str) -> list[Reference]:
    """Matched by name alone, since most were made on older versions of a task. The label says which."""
    return [
        Reference(f"{source['name']} ({version.rpartition('-')[2]})", np.array(points), source["metric"])
        for source in PUBLISHED["sources"].values()
        for version, points in source["curves"].items()
        if without_version(version) == without_version(env_id)
    ]


def read_overlays(env_id: str, files: list[Path], folder: Path) -> dict[Path, Reference]:
    """Those of the folder's files that are named Task-vN.csv, whatever the version or case."""
    overlays, task = {}, without_version(file_name(env_id).lower())
    for path in files:
        if without_version(path.stem.lower()) == task and path.suffix.lower() in (".csv", ".tsv"):
            curve = read_table(path, ["step", "mean_return", "std_return"])
            if not len(curve):
                raise BenchmarkError(f"{path} has no rows under its header")
            label = path.relative_to(folder).with_suffix("").as_posix()
            overlays[path] = Reference(label, curve[curve[:, 0].argsort()])
    return overlays

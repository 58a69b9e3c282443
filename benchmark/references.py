"""Published results to compare with: the figures that we quote, and folders of whole curves."""

import csv
import re
import tomllib
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from benchmark.suites import BenchmarkError, Task

COLUMNS = ["step", "mean_return", "std_return"]
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")  # may hold a thousands separator


@dataclass
class Reference:
    label: str
    curve: np.ndarray  # rows of step and mean, and for an overlay the spread


def without_version(name: str) -> str:
    return re.sub(r"-v\d+$", "", name)


def read_published(task: Task) -> list[Reference]:
    """Matched by name alone, since most were made on older versions of a task. The label says which."""
    published = tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))
    return [
        Reference(f"{source['name']}, {env_id}, {source['metric']}", np.array(points))
        for source in published.values()
        for env_id, points in source["curves"].items()
        if without_version(env_id) == without_version(task.env_id)
    ]


def read_overlays(task: Task, folder: Path) -> list[Reference]:
    """Every Task-vN.csv under the folder, at any depth."""
    paths = [path for path in _list_files(folder) if _is_overlay(path, task)]
    return [Reference(path.relative_to(folder).with_suffix("").as_posix(), read_curve(path)) for path in paths]


def _list_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise BenchmarkError(f"--overlay {folder} is not a folder")
    return [path for path in sorted(folder.rglob("*")) if path.is_file() and not path.name.startswith(".")]


def _is_overlay(path: Path, task: Task) -> bool:
    same_task = without_version(path.stem.lower()) == without_version(task.name.lower())
    return same_task and path.suffix.lower() in (".csv", ".tsv")


def read_curve(path: Path) -> np.ndarray:
    """Rows of step, mean and spread, from a table as a script or a spreadsheet saves it."""
    try:
        cells = _read_cells(path.read_text(encoding="utf-8-sig").splitlines())
        # One cell such as 1,5 shows that the file's commas are decimal; 1,234 alone could be either.
        decimal_comma = any("," in cell and not _GROUPED.fullmatch(cell) for row in cells.values() for cell in row)
        curve = np.array([_read_row(line, row, decimal_comma) for line, row in cells.items()])
    except UnicodeError as error:
        raise BenchmarkError(f"cannot read {path}: save it as UTF-8") from error
    except (ValueError, csv.Error) as error:
        raise BenchmarkError(f"cannot read {path}: {error}") from error
    return curve[curve[:, 0].argsort()]


def _read_cells(lines: list[str]) -> dict[int, list[str]]:
    """The cells under COLUMNS, by line number. Titles above the header and empty rows are passed over."""
    for start, delimiter in product(range(len(lines)), ",;\t"):
        names = [name.strip().lower() for name in next(csv.reader([lines[start]], delimiter=delimiter))]
        if set(COLUMNS) <= set(names):
            break
    else:
        raise ValueError("it needs the header step,mean_return,std_return,runs")
    cells = {}
    for line, row in enumerate(csv.reader(lines[start + 1 :], delimiter=delimiter), start + 2):
        if "".join(row).strip():
            if len(row) != len(names):
                raise ValueError(f"line {line} has {len(row)} cells, and the header has {len(names)}")
            cells[line] = [row[names.index(name)].strip() for name in COLUMNS]
    if not cells:
        raise ValueError("it has no rows under its header")
    return cells


def _read_row(line: int, cells: list[str], decimal_comma: bool) -> list[float]:
    step, mean, spread = cells
    numbers = []
    for name, cell in zip(COLUMNS, [step, mean, spread or "0"], strict=True):  # one run has no spread
        problem = f"line {line}: {name} is {cell!r}"
        if ("." if decimal_comma else ",") in cell or (name == "step" and _GROUPED.fullmatch(cell)):
            raise ValueError(f"{problem}: write numbers with a decimal point and no thousands separator")
        try:
            numbers.append(float(cell.replace(",", ".")))
        except ValueError:
            raise ValueError(f"{problem}, not a number") from None
        if not np.isfinite(numbers[-1]) or (name == "step" and numbers[-1] % 1):
            raise ValueError(f"{problem}: steps must be whole numbers, and returns finite")
    return numbers

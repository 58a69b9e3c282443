"""Draws one task's curves: beside references, or variant beside variant."""

from pathlib import Path
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark.references import Reference
from benchmark.results import Result
from benchmark.suites import Task


def mean_and_spread(results: list[Result]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Steps, mean and standard deviation over seeds, at the steps that every seed has."""
    curves = [dict(result.curve.tolist()) for result in results]
    steps = sorted(set(curves[0]).intersection(*curves))
    scores = np.array([[curve[step] for step in steps] for curve in curves])
    return np.array(steps), scores.mean(0), scores.std(0)


def plot_task(
    task: Task,
    ours: list[Result],
    peer: list[Result],
    published: list[Reference],
    overlays: list[Reference],
    path: Path,
) -> None:
    axes = _make_axes(task.env_id)
    finished = all(result.finished for result in ours)
    # An unfinished run gets an axis of its own length, so that it can be read.
    end = 1.03 * (task.steps if finished else min(task.steps, 2 * max(result.curve[-1, 0] for result in ours)))
    _draw_seeds(axes, peer, "Stable-Baselines3, our settings", "C1")
    _draw_seeds(axes, ours, task.script, "C0")
    for number, reference in enumerate(published + overlays):
        steps, mean, *spreads = reference.curve[reference.curve[:, 0] <= end].T
        colour, label = f"C{2 + number % 8}", reference.label
        if spreads:
            axes.plot(steps, mean, "--", color=colour, linewidth=1, label=label)
            axes.fill_between(steps, mean - spreads[0], mean + spreads[0], color=colour, alpha=0.07, linewidth=0)
        elif len(steps):
            axes.plot(steps, mean, "osD^v"[number % 5], color=colour, label=label)
    if finished and task.bar is not None:
        axes.axhline(task.bar, color="grey", linestyle=":", label="Target")
    axes.set_xlim(0, end)
    _save(axes, path)


def _plot_variants(env_id: str, variants: dict[str, list[Result]], path: Path) -> None:
    axes = _make_axes(env_id)
    for number, (name, results) in enumerate(variants.items()):
        _draw_seeds(axes, results, name, f"C{number % 10}", ["-", "--", ":"][number // 10 % 3])
    axes.set_xlim(left=0)
    _save(axes, path)


def _make_axes(title: str) -> Axes:
    axes = Figure(figsize=(8, 4.8), layout="constrained").subplots()
    axes.set(xlabel="Agent steps", ylabel="Mean return of the last 100 episodes")
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    return axes


def _draw_seeds(axes: Axes, results: list[Result], name: str, colour: str, style: str = "-") -> None:
    if results:
        steps, mean, spread = mean_and_spread(results)
        seeds = f"{len(results)} seed{'s' * (len(results) > 1)}"
        partial = "" if all(result.finished for result in results) else ", partial"
        axes.plot(steps, mean, style, color=colour, linewidth=2, label=f"{name}, {seeds}{partial}")
        axes.fill_between(steps, mean - spread, mean + spread, color=colour, alpha=0.2, linewidth=0)


def _save(axes: Axes, path: Path) -> None:
    figure, lines = axes.figure, list(axes.lines)
    assert isinstance(figure, Figure)
    legend = figure.legend(lines, [""] * len(lines), fontsize=8, loc="outside lower center", ncols=2, frameon=False)
    # Filled in afterwards, since Matplotlib would hide a label that starts with _ and read $...$ as maths.
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=fill(str(line.get_label()), 60), parse_math=False)
    figure.savefig(path, dpi=100)

"""Makes the parts of a report: numbers, Markdown and plots. Text from the user stays text in each."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import fill
from urllib.parse import quote

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark.estimates import Estimate
from benchmark.readers import Reference
from benchmark.results import Result
from benchmark.suites import file_name


def escape(text: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]&$~#]|^[-+]|(?<=\d)[.)](?= )", r"\\\g<0>", " ".join(text.split()))


def format_number(value: float) -> str:
    """Four significant digits, or all those before the point."""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.4g}"


def format_interval(estimate: Estimate) -> str:
    return " to ".join(map(format_number, estimate.interval or ()))


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


class Plot:
    """One task's curves, with lettering large enough to read at half the size."""

    def __init__(self, env_id: str) -> None:
        self.env_id, self.figure = env_id, Figure(figsize=(6.4, 4.8), layout="constrained")
        self.axes = self.figure.subplots()
        self.axes.set_title(env_id, parse_math=False)
        self.axes.set_xlabel("Agent steps", fontsize=12)
        self.axes.set_ylabel("Return, last 100 episodes", fontsize=12)
        self.axes.tick_params(labelsize=11)
        self.axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        self.axes.grid(alpha=0.3)

    def add_seeds(self, name: str, results: list[Result], number: int) -> None:
        """The mean over seeds in a band of one standard deviation, at the steps that every seed has."""
        curves = [dict(result.curve.tolist()) for result in results if len(result.curve)]
        if not curves:
            return
        steps = sorted(set(curves[0]).intersection(*curves))
        scores = np.array([[curve[step] for step in steps] for curve in curves])
        mean, spread = scores.mean(0), scores.std(0)
        label = f"{name}, {len(curves)} seed{'s' * (len(curves) > 1)}"
        label += "" if all(result.finished for result in results) else ", partial"
        label += ", stale" if any(result.stale for result in results) else ""
        colour, style = f"C{number % 10}", ["-", "--", ":"][number // 10 % 3]
        self.axes.plot(steps, mean, style, color=colour, linewidth=2.5, label=label)
        self.axes.fill_between(steps, mean - spread, mean + spread, color=colour, alpha=0.2, linewidth=0)

    def add_reference(self, reference: Reference, number: int) -> None:
        """A line through its milestones, or a dot if it has only one."""
        steps, mean, *spreads = reference.curve.T
        colour, style = f"C{2 + number % 8}", "--" if len(steps) > 1 else "o"
        self.axes.plot(steps, mean, style, color=colour, linewidth=1.5, label=reference.label)
        for spread in spreads:
            self.axes.fill_between(steps, mean - spread, mean + spread, color=colour, alpha=0.07, linewidth=0)

    def save(self, folder: Path) -> str:
        """Write the picture, and return the Markdown that shows it."""
        lines, name = list(self.axes.lines), f"{file_name(self.env_id)}.png"
        blanks = [""] * len(lines)
        legend = self.figure.legend(lines, blanks, fontsize=11, loc="outside lower center", ncols=2, frameon=False)
        # Filled in afterwards, since Matplotlib would hide a label that starts with _ and read $...$ as maths.
        for text, line in zip(legend.get_texts(), lines, strict=True):
            text.set(text=fill(str(line.get_label()), 34), parse_math=False)
        self.axes.set_xlim(left=0)
        self.figure.savefig(folder / name, dpi=110)
        return f"![{escape(self.env_id)}]({quote(name)})"

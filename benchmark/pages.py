"""Makes the parts of a report: numbers, Markdown and plots. Users' text stays text in each."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import fill
from urllib.parse import quote

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark.estimates import Estimate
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

    def add_curve(
        self, label: str, curve: np.ndarray, style: str, colour: int, bold: bool = False
    ) -> None:
        """Rows of step and mean. A third column, the spread, is drawn as a band."""
        steps, mean, *spreads = curve.T
        self.axes.plot(
            steps, mean, style, color=f"C{colour}", linewidth=2.5 if bold else 1.5, label=label
        )
        for spread in spreads:
            alpha = 0.2 if bold else 0.07
            self.axes.fill_between(
                steps, mean - spread, mean + spread, color=f"C{colour}", alpha=alpha, linewidth=0
            )

    def add_seeds(self, name: str, results: list[Result], number: int) -> None:
        """The mean over seeds in a band of one standard deviation, at the steps that all have."""
        curves = [dict(result.curve.tolist()) for result in results if len(result.curve)]
        if not curves:
            return
        steps = sorted(set(curves[0]).intersection(*curves))
        scores = np.array([[curve[step] for step in steps] for curve in curves])
        label = f"{name}, {len(curves)} seed{'s' * (len(curves) > 1)}"
        label += "" if all(result.finished for result in results) else ", partial"
        label += ", stale" if any(result.stale for result in results) else ""
        style = ["-", "--", ":"][number // 10 % 3]
        self.add_curve(
            label, np.c_[steps, scores.mean(0), scores.std(0)], style, number % 10, bold=True
        )

    def save(self, folder: Path) -> str:
        """Write the picture, and return the Markdown that shows it."""
        lines, name = list(self.axes.lines), f"{file_name(self.env_id)}.png"
        blanks = [""] * len(lines)
        legend = self.figure.legend(
            lines, blanks, fontsize=11, loc="outside lower center", ncols=2, frameon=False
        )
        # Filled in afterwards: Matplotlib hides a label that starts with _, and reads $ as maths.
        for text, line in zip(legend.get_texts(), lines, strict=True):
            text.set(text=fill(str(line.get_label()), 34), parse_math=False)
        self.axes.set_xlim(left=0)
        self.figure.savefig(folder / name, dpi=110)
        return f"![{escape(self.env_id)}]({quote(name)})"

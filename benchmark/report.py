"""Draw a suite's table and plots from stored results: python -m benchmark.report classic"""

import re
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tyro

from benchmark import BenchmarkError, run_command
from benchmark.estimates import estimate_mean
from benchmark.pages import Plot, escape, format_interval, format_number, format_table
from benchmark.provenance import list_jobs
from benchmark.results import SETUP, STORED, Result, read_results, read_table
from benchmark.suites import SUITES, Task, file_name, read_suite

PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))
PEER = "SB3, our settings"
SLACK = 1.03  # a source's last milestone may lie just past our last step
HEADER = [
    "Task",
    "Steps",
    "Score",
    "Share of milestones",
    "Best published",
    PEER,
    "Target",
    "Verdict",
]
DETAILS_HEADER = [
    "Task",
    "Run by",
    "Seeds",
    "Each seed",
    "95% interval",
    "Code",
    *map(str.title, SETUP),
]
METHOD = (
    "A run's score is the mean return of its last 100 training episodes, less any from before its "
    "last eighth. A task's is the mean over seeds ± their standard deviation. A share is our mean "
    "over a source's milestones, divided by its own. On tasks whose returns are often negative, "
    "both are counted from a random policy's. Each source's task version is in brackets. SB3 is "
    "Stable-Baselines3; our settings were not chosen for it. A stale result was made by code that "
    "learns otherwise than today's, or may, and passes nothing."
)


class Reference(NamedTuple):
    label: str
    curve: np.ndarray  # rows of step and mean, and for an overlay the spread
    metric: str = ""


def without_version(name: str) -> str:
    return re.sub(r"-v\d+$", "", name)


def read_published(env_id: str) -> list[Reference]:
    """Matched by name alone, since most are of older versions of a task. The label says which."""
    return [
        Reference(
            f"{source['name']} ({version.rpartition('-')[2]})", np.array(points), source["metric"]
        )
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


def list_scores(results: list[Result]) -> list[float]:
    """Nothing if a seed has no score, since the others alone would flatter the task."""
    return (
        [result.curve[-1, 1] for result in results]
        if all(len(result.curve) for result in results)
        else []
    )


def judge(task: Task, results: list[Result]) -> str:
    """Every seed must finish on today's code, and their mean score must reach the target."""
    if not results:
        return "not run"
    if any(result.finished and not len(result.curve) for result in results):
        return "no finished episode"
    if len(results) < len(task.seeds) or not all(result.finished for result in results):
        return "partial"
    passed = np.mean(list_scores(results)) >= task.target
    if any(result.stale for result in results):
        return "stale, met the target" if passed else "stale, missed the target"
    return "pass" if passed else "miss"


def cut_references(references: list[Reference], end: float) -> list[Reference]:
    cut = [
        Reference(label, curve[curve[:, 0] <= SLACK * end], metric)
        for label, curve, metric in references
    ]
    return [reference for reference in cut if len(reference.curve)]


def format_shares(env_id: str, results: list[Result], published: list[Reference]) -> str:
    """Against each source, over the milestones that lie within every seed's curve."""
    if not list_scores(results):
        return ""
    zero, shares = PUBLISHED["random_returns"].get(without_version(env_id), 0), []
    first = max(result.curve[0, 0] for result in results)
    for label, curve, _ in cut_references(published, min(result.reached for result in results)):
        steps, theirs = curve[curve[:, 0] >= first].T
        if len(steps) > 1 and theirs.mean() > zero:
            ours = np.mean([np.interp(steps, *result.curve.T) for result in results])
            shares.append(f"{(ours - zero) / (theirs.mean() - zero):.0%} of {label}")
    return ", ".join(shares)


def format_score(results: list[Result]) -> str:
    if not (scores := list_scores(results)):
        return "no finished episode" if results else ""
    spread = f" ± {format_number(float(np.std(scores)))}" if len(scores) > 1 else ""
    return format_number(float(np.mean(scores))) + spread


def list_cells(
    task: Task, ours: list[Result], peer: list[Result], published: list[Reference]
) -> list[str]:
    best = max(published, key=lambda reference: reference.curve[-1, 1], default=None)
    return [
        escape(task.env_id),
        f"{min(result.reached for result in ours):,.0f}" if ours else "",
        format_score(ours),
        format_shares(task.env_id, ours, published),
        f"{format_number(best.curve[-1, 1])}, {best.label}" if best else "",
        format_score(peer) + (", stale" if any(result.stale for result in peer) else ""),
        f"{task.target:,}",
        judge(task, ours),
    ]


def list_details(results: list[Result], expected: int) -> list[str]:
    def list_values(name: str) -> str:
        return escape(
            ", ".join(dict.fromkeys(result.notes.get(name, "not recorded") for result in results))
        )

    scores, code = list_scores(results), list_values("code")
    if all("probe" in result.notes for result in results):
        code = f"probe {list_values('probe')}"
    if stale := sum(result.stale for result in results):
        code += f"; {stale} of {len(results)} stale"
    each = "; ".join(
        format_number(result.curve[-1, 1]) if len(result.curve) else "none" for result in results
    )
    interval = format_interval(estimate_mean(scores)) if scores else ""
    return [f"{len(results)} of {expected}", each, interval, code, *map(list_values, SETUP)]


def plot_task(
    task: Task, ours: list[Result], peer: list[Result], references: list[Reference], out: Path
) -> str:
    plot, finished = Plot(task.env_id), all(result.finished for result in ours)
    # An unfinished run gets an axis of its own length, so that it can be read.
    end = task.steps if finished else min(task.steps, 2 * max(result.reached for result in ours))
    plot.add_seeds("Ours", ours, 0)
    plot.add_seeds(PEER, peer, 1)
    for number, (label, curve, _) in enumerate(cut_references(references, end)):
        # A lone figure is a dot.
        plot.add_curve(label, curve, "--" if len(curve) > 1 else "o", 2 + number % 8)
    if finished:
        plot.axes.axhline(task.target, color="grey", linestyle=":", label="Target")
    plot.axes.set_xlim(right=SLACK * end)
    return plot.save(out)


def write_report(
    tasks: list[Task], results: Path, out: Path, overlay: Path | None = None
) -> dict[str, str]:
    """Write README.md and a plot for each task, print the table, and return each task's verdict."""
    undrawn = [path for path in sorted(overlay.rglob("[!.]*")) if path.is_file()] if overlay else []
    out.mkdir(parents=True, exist_ok=True)
    rows, details, images, verdicts = [], [], [], {}
    metrics: dict[str, str] = {}
    for task in tasks:
        ours, peer = (
            read_results(results, list_jobs(task)),
            read_results(results, list_jobs(task, peer=True)),
        )
        published = cut_references(read_published(task.env_id), task.steps)
        metrics |= {reference.label.rpartition(" ")[0]: reference.metric for reference in published}
        verdicts[task.env_id] = judge(task, ours)
        rows.append(list_cells(task, ours, peer, published))
        for name, found, seeds in [(task.script, ours, task.seeds), (PEER, peer, task.peer_seeds)]:
            if found:
                details.append(
                    [escape(task.env_id), escape(name), *list_details(found, len(seeds))]
                )
        if any(len(result.curve) for result in ours):
            overlays = read_overlays(task.env_id, undrawn, overlay) if overlay else {}
            undrawn = [path for path in undrawn if path not in overlays]
            images.append(plot_task(task, ours, peer, [*published, *overlays.values()], out))
    table = format_table(HEADER, rows)
    page = [f"# Results: {escape(results.name)}", table, METHOD, *images, "## How they were made"]
    page += [
        format_table(DETAILS_HEADER, details),
        format_table(["Source", "Its metric"], metrics.items()),
    ]
    (out / "README.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    print(table, f"The report is {out / 'README.md'}", sep="\n")
    for path in undrawn:
        print(
            f"Not drawn, since it is not the Task-vN.csv of a task with a curve here: {path}",
            file=sys.stderr,
        )
    return verdicts


def main(
    suite: tyro.conf.Positional[str],
    results: Path = STORED,
    out: Path = Path("runs/report"),
    overlay: Path | None = None,
    suite_file: Path = SUITES,
) -> int:
    """Draw a suite's report. The exit status is 0 only if every task passes.

    Args:
        suite: quick, classic, continuous or atari
        results: the folder of curves; by default, those that come with the repository
        out: the folder for the table and the plots
        overlay: a folder of Task-vN.csv files, with step,mean_return,std_return, to draw as well
        suite_file: the tasks, flags and seeds
    """
    if overlay and not overlay.is_dir():
        raise BenchmarkError(f"--overlay {overlay} is not a folder")
    verdicts = write_report(read_suite(suite_file, suite), results / suite, out / suite, overlay)
    return int(set(verdicts.values()) != {"pass"})


if __name__ == "__main__":
    run_command(main)

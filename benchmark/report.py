"""Draw a suite's table and plots from stored results, without training.

python -m benchmark.report classic
"""

import sys
from pathlib import Path

import numpy as np
import tyro

from benchmark._cli import run_command
from benchmark._code import hash_job
from benchmark._markdown import escape, format_cells, format_image, format_interval, format_table
from benchmark._pieces import NOT_RECORDED, SETUP
from benchmark._statistics import estimate_mean
from benchmark.plot import plot_task
from benchmark.references import _is_overlay, _list_files, read_overlays, read_published
from benchmark.results import STORED, Result, _reached, read_result
from benchmark.suites import SUITES, Job, Task, list_jobs, read_suite

_SB3 = "Stable-Baselines3, our settings"
_HEADER = ["Task", "Steps", "Seeds", "Score ± spread", "95% interval", "Each seed", _SB3, "Target", "Verdict", "Code"]
_METHOD = (
    "A score is the mean return of the last 100 training episodes, averaged over seeds; its interval is Student's t. "
    "Stable-Baselines3 ran with our script's settings, which were not chosen for it."
)
_CODE = (
    "Code is a hash of the script above `# That is all of PPO`, without comments and docstrings. A result whose code "
    "has changed since, or was not recorded, may not be what the script gives today. "
    "Each CSV also gives its command, commit, packages and hardware."
)


def judge(task: Task, results: list[Result]) -> str:
    """Every listed seed must finish, and the mean of their final last-100 means must reach the target."""
    if not results:
        return "not run"
    if any(result.finished and not len(result.curve) for result in results):
        return "no finished episode"
    if len(results) < len(task.seeds) or not all(result.finished for result in results):
        return "partial"
    return "pass" if task.bar is None or np.mean(_scores(results)) >= task.bar else "miss"


def _scores(results: list[Result]) -> list[float]:
    """Nothing if a seed has no score, since the others alone would flatter the task."""
    return [result.curve[-1, 1] for result in results] if all(len(result.curve) for result in results) else []


def format_score(results: list[Result]) -> str:
    scores = _scores(results)
    if not scores:
        return "no finished episode" if results else ""
    return f"{np.mean(scores):,.1f}" + (f" ± {np.std(scores):,.1f}" if len(scores) > 1 else "")


def _format_interval(results: list[Result]) -> str:
    scores = _scores(results)
    return (format_interval(estimate_mean(scores)) or "one seed") if scores else ""


def _mark_code(job: Job, results: list[Result]) -> str:
    """How the code that made the results stands to the code that the job would run now."""
    marks = []
    for result in results:
        hashes = result.notes.get("code", NOT_RECORDED).split("; ")
        known = set(hashes) - {NOT_RECORDED}
        if len(known) > 1:
            marks.append("**changed between pieces**")
        elif known and known != {hash_job(job)}:
            marks.append("**changed since**")
        else:
            marks.append(NOT_RECORDED if NOT_RECORDED in hashes else "current")
    kinds = dict.fromkeys(marks)
    return ", ".join(f"{mark} ({marks.count(mark)} of {len(marks)})" if len(kinds) > 1 else mark for mark in kinds)


def format_row(task: Task, ours: list[Result], peer: list[Result]) -> str:
    about_peer = [f"{len(peer)} seeds" if len(peer) > 1 else "", _format_interval(peer)]
    cells = [
        escape(task.env_id),
        f"{min(map(_reached, ours)):,.0f}" if ours else "",
        f"{len(ours)} of {len(task.seeds)}",
        format_score(ours),
        _format_interval(ours),
        ", ".join(f"{result.curve[-1, 1]:.1f}" if len(result.curve) else "none" for result in ours),
        f"{format_score(peer)} ({'; '.join(filter(None, about_peer))})".removesuffix(" ()") if peer else "not run",
        "" if task.bar is None else f"{task.bar:,g}",
        judge(task, ours),
        _mark_code(Job(task, 0), ours),
    ]
    return format_cells(cells)


def _format_origin(job: Job, results: list[Result]) -> str:
    def values(name: str) -> str:
        notes = [result.notes.get(name, NOT_RECORDED) for result in results]
        return escape(", ".join(dict.fromkeys(value for note in notes for value in note.split("; "))))

    mark = _mark_code(job, results)
    code = mark if mark == NOT_RECORDED else f"{values('code')}: {mark}"
    runner = _SB3 if job.peer else escape(job.task.script)
    return format_cells([escape(job.task.env_id), runner, code, *map(values, SETUP)])


def write_report(tasks: list[Task], results: Path, out: Path, overlay: Path | None = None) -> dict[str, str]:
    """Write README.md and a plot for each task, print the table, and return each task's verdict."""
    undrawn = _list_files(overlay) if overlay else []
    out.mkdir(parents=True, exist_ok=True)
    rows, origins, images, verdicts = [], [], [], {}
    for task in tasks:
        ours, peer = (
            [result for job in list_jobs(task, by_peer) if (result := read_result(results, job))]
            for by_peer in (False, True)
        )
        overlays = read_overlays(task, overlay) if overlay else []
        rows.append(format_row(task, ours, peer))
        origins += [_format_origin(Job(task, 0, found is peer), found) for found in (ours, peer) if found]
        verdicts[task.env_id] = judge(task, ours)
        ours, peer = ([result for result in found if len(result.curve)] for found in (ours, peer))
        if ours:
            plot_task(task, ours, peer, read_published(task), overlays, out / f"{task.name}.png")
            images.append(format_image(task.env_id, task.name))
            undrawn = [path for path in undrawn if not _is_overlay(path, task)]
    table = format_table(_HEADER, rows)
    origin = format_table(["Task", "Run by", "Code", *map(str.title, SETUP)], origins)
    page = [f"# Results: {escape(results.name)}", _METHOD, table, *images, "## How they were made", _CODE, origin]
    (out / "README.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    print(table, f"The report is {out / 'README.md'}", sep="\n")
    if undrawn:
        print("Not drawn, since they are not the Task-vN.csv of a task with a curve here:", file=sys.stderr)
        print(*(f"  {path}" for path in undrawn), sep="\n", file=sys.stderr)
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
        overlay: a folder of Task-vN.csv files, with step,mean_return,std_return,runs, to draw as well
        suite_file: the tasks, flags and seeds
    """
    verdicts = write_report(read_suite(suite_file, suite), results / suite, out / suite, overlay)
    return int(set(verdicts.values()) != {"pass"})


if __name__ == "__main__":
    run_command(main)

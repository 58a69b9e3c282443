"""Draw variants side by side, from run folders that exist: tables, and a plot for each task.

python -m benchmark.draw --variant plain runs/*__ppo_discrete__* --variant mine runs/*__mine__*
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tyro

from benchmark import BenchmarkError, run_command
from benchmark.curves import VITALS
from benchmark.estimates import TOO_FEW, estimate_improvement, estimate_iqm, judge_difference
from benchmark.pages import Plot, escape, format_interval, format_number, format_table
from benchmark.results import Result, RunFolder, read_run_folder
from benchmark.suites import check_task_names

TITLE = "# Comparison of variants"
METHOD = (
    "A run's score is the mean return of its last 100 training episodes, less any from before its "
    "last eighth. IQM is the interquartile mean over seeds. P(beats baseline) is the probability "
    "that a run of the variant scores more than a run of the baseline. Intervals are 95% bootstrap "
    "intervals. KL, entropy and explained variance are medians over each run's updates, and then "
    "over seeds. The plots show the mean over seeds and its standard deviation."
)
HEADER = ["Variant", "Runs", "IQM", "Interval", "P(beats baseline)", "Interval", "Verdict"]
OTHER_STEP_SIZE = 3  # times the baseline's KL, or that many times less


class Runs(NamedTuple):
    """One variant on one task."""

    results: list[Result]
    expected: int

    @property
    def scores(self) -> np.ndarray:
        return np.array(
            [
                result.curve[-1, 1]
                for result in self.results
                if result.finished and len(result.curve)
            ]
        )

    def compute_median(self, name: str) -> float:
        """Of one of VITALS. NaN if no run logged it."""
        values = [float(result.notes[name]) for result in self.results if name in result.notes]
        return float(np.median(values)) if values else np.nan

    @property
    def fault(self) -> str:
        """Why there can be no verdict: the runs that are missing may well be the bad ones."""
        if not self.expected:
            return "not run"
        if any(result.finished and not len(result.curve) for result in self.results):
            return "no finished episode"
        return "incomplete" if len(self.scores) < self.expected else ""


def check_request(names: Sequence[str], out: Path) -> None:
    """Refuse, before any work, what would spoil the page or another file."""
    if not names:
        raise BenchmarkError("give at least one --variant; the first is the baseline")
    for name in names:
        if not name.strip() or not name.isprintable():
            raise BenchmarkError(f"the variant name {name!r} must be one line of visible text")
        if names.count(name) > 1:
            raise BenchmarkError(f"two variants are named {name}")
    page = out / "README.md"
    if page.exists() and not page.read_bytes().startswith(TITLE.encode()):
        raise BenchmarkError(
            f"{page} is not a comparison, and would be overwritten: choose another --out"
        )


def write_comparison(
    tasks: dict[str, dict[str, Runs]], steps: dict[str, int], notes: list[str], out: Path
) -> None:
    """Write README.md and the plots, and print the tables. Each task lists the baseline first."""
    out.mkdir(parents=True, exist_ok=True)
    parts, images = [], []
    for env_id, variants in tasks.items():
        scores = {name: [runs.scores] for name, runs in variants.items()}
        parts += [
            f"## {escape(env_id)}, at {steps[env_id]:,} steps",
            format_variants([variants], scores),
            *note_step_sizes(variants),
        ]
        if any(len(result.curve) for runs in variants.values() for result in runs.results):
            plot = Plot(env_id)
            for number, (name, runs) in enumerate(variants.items()):
                plot.add_seeds(name, runs.results, number)
            images.append(plot.save(out))
            parts.append(images[-1])
    if len(tasks) > 1:
        groups = list(tasks.values())
        scale = "Each task's scores are scaled so that its worst run is 0 and its best is 1."
        parts += ["## All tasks", scale, format_variants(groups, scale_scores(groups))]
    if any(f"| {TOO_FEW} |" in part for part in parts):
        parts.append(
            "Too few seeds to tell: a verdict takes 4 seeds a side on one task, "
            "or 3 over several tasks."
        )
    parts.append("\n".join(f"- {escape(note)}" for note in notes))
    (out / "README.md").write_text(
        "\n\n".join([TITLE, METHOD, *parts]).rstrip() + "\n", encoding="utf-8"
    )
    print(
        *(part for part in parts if part not in images),
        f"The report is {out / 'README.md'}",
        sep="\n\n",
    )


def note_step_sizes(variants: dict[str, Runs]) -> list[str]:
    """Where a variant moves the policy much more or less, that may be all that a verdict shows."""
    kls = {name: runs.compute_median("approx_kl") for name, runs in variants.items()}
    baseline, notes = next(iter(kls.values())), []
    for name, kl in kls.items():
        if kl > 0 and baseline > 0 and max(kl / baseline, baseline / kl) >= OTHER_STEP_SIZE:
            notes.append(
                f"The KL of {escape(name)} is {kl / baseline:.3g} times the baseline's, so its "
                "verdict may be about the size of its steps. Bring the two together with "
                "`--learning-rate` or `--clip-coef`, and compare again."
            )
    return notes


def scale_scores(tasks: list[dict[str, Runs]]) -> dict[str, list[np.ndarray]]:
    scaled: dict[str, list[np.ndarray]] = {name: [] for name in tasks[0]}
    for variants in tasks:
        every = np.concatenate([runs.scores for runs in variants.values()])
        for name, runs in variants.items():
            scaled[name].append(
                (runs.scores - every.min()) / (np.ptp(every) or 1) if len(every) else every
            )
    return scaled


def format_variants(tasks: list[dict[str, Runs]], scores: dict[str, list[np.ndarray]]) -> str:
    baseline = next(iter(scores))
    faults = {
        name: next((task[name].fault for task in tasks if task[name].fault), "") for name in scores
    }
    rows, vitals = [], VITALS if len(tasks) == 1 else {}  # they do not pool over tasks
    for name, own in scores.items():
        runs = f"{sum(map(len, own))} of {sum(task[name].expected for task in tasks)}"
        iqm, chance = ["", ""], ["", ""]
        if all(len(task) for task in own):
            estimate = estimate_iqm(own)
            iqm = [format_number(estimate.value), format_interval(estimate)]
        if name == baseline:
            verdict = ", ".join(filter(None, ["baseline", faults[name]]))
        elif faults[name] or faults[baseline]:
            verdict = faults[name] or f"baseline: {faults[baseline]}"
        else:
            estimate, verdict = (
                estimate_improvement(own, scores[baseline]),
                judge_difference(own, scores[baseline]),
            )
            interval = " to ".join(f"{end:.2f}" for end in estimate.interval or ())
            chance = [f"{estimate.value:.2f}", "" if verdict == TOO_FEW else interval]
        medians = [tasks[0][name].compute_median(vital) for vital in vitals]
        reasons = ["" if np.isnan(median) else f"{median:.3g}" for median in medians]
        rows.append([escape(name), runs, *iqm, *chance, verdict, *reasons])
    return format_table([*HEADER, *vitals.values()], rows)


def find_runs(variants: list[list[str]]) -> dict[str, list[RunFolder]]:
    """Each variant's runs. One that counted twice would narrow the intervals, and is refused."""
    owners: dict[Path, str] = {}
    runs: dict[str, dict[tuple[str, int], RunFolder]] = {name: {} for name, *_ in variants}
    for name, *places in variants:
        if not places:
            raise BenchmarkError(f"--variant {name} needs run folders after its name")
        for place in places:
            if not (found := sorted(Path(place).expanduser().rglob("checkpoint.pt"))):
                raise BenchmarkError(
                    f"variant {name}: {place} is not a folder with a checkpoint.pt in or under it"
                )
            for run in (read_run_folder(path.parent) for path in found):
                if (owner := owners.setdefault(run.path.resolve(), name)) != name:
                    raise BenchmarkError(f"{run.path} is in both {owner} and {name}")
                env_id, seed = run.settings["env_id"], run.settings["seed"]
                if not (other := runs[name].setdefault((env_id, seed), run)).path.samefile(
                    run.path
                ):
                    raise BenchmarkError(
                        f"variant {name}: {other.path} and {run.path} are both seed {seed}"
                    )
    return {name: list(own.values()) for name, own in runs.items()}


def list_differences(runs: list[RunFolder]) -> list[str]:
    """The settings in which the runs are not all alike."""
    keys = {
        key
        for run in runs
        for key, value in run.settings.items()
        if runs[0].settings.get(key, value) != value
    }
    return sorted(keys - {"seed", "exp_name"})


def main(
    variant: tyro.conf.UseAppendAction[list[list[str]]],
    steps: float | None = None,
    out: Path = Path("runs/draw"),
) -> int:
    """Compare runs that already exist. Each run's checkpoint gives its task and seed.

    Args:
        variant: a name, then its run folders or folders above them; repeat it; the first is the
            baseline
        steps: the step to compare at; None is where each task's shortest run ends
        out: the folder for the report
    """
    names, out = [words[0] if words else "" for words in variant], out.expanduser()
    check_request(names, out)
    if steps is not None and not (steps > 0 and steps.is_integer()):
        raise BenchmarkError("--steps must be a whole number above 0")
    runs = find_runs(variant)
    env_ids = list(dict.fromkeys(run.settings["env_id"] for name in names for run in runs[name]))
    check_task_names(env_ids)

    tasks, ends, notes = {}, {}, []
    for env_id in env_ids:
        own = {
            name: [run for run in runs[name] if run.settings["env_id"] == env_id] for name in names
        }
        every = [run for name in names for run in own[name]]
        # One that never began sets no limit.
        shortest = min(every, key=lambda run: run.reached or np.inf)
        ends[env_id] = end = int(steps or shortest.reached)
        tasks[env_id] = {
            name: Runs([run.result_at(end) for run in own[name]], len(own[name])) for name in names
        }
        if not steps and any(run.reached >= end + shortest.batch_size for run in every):
            notes.append(
                f"{env_id} is cut at step {end:,}, where {shortest.path} ends. "
                "--steps chooses another."
            )
        for name in names:
            if differences := list_differences(own[name]):
                notes.append(f"The runs of {name} on {env_id} differ in {', '.join(differences)}.")
    notes += [f"Variant {name}: {', '.join(str(run.path) for run in runs[name])}" for name in names]
    write_comparison(tasks, ends, notes, out)
    return 0


if __name__ == "__main__":
    run_command(main)

"""Draw run folders that already exist together, without training.

python -m benchmark.draw --variant plain runs/*__ppo_discrete__* --variant mine runs/*__mine__*
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from benchmark import BenchmarkError
from benchmark.cli import run_command
from benchmark.comparison import Runs, check_request, write_comparison
from benchmark.readers import read_checkpoint, read_episodes
from benchmark.results import Result, last_100_curve
from benchmark.suites import check_task_names


@dataclass
class RunFolder:
    variant: str
    folder: Path
    settings: dict[str, Any]
    reached: int
    batch_size: int
    episodes: np.ndarray

    def result_at(self, steps: int) -> Result:
        finished = self.reached > max(0, steps - self.batch_size)  # a run rounds down to whole batches
        curve = last_100_curve(self.episodes, steps, min(steps, self.reached))
        return Result({"status": "finished" if finished else "partial"}, curve)


def read_runs(name: str, places: list[str]) -> list[RunFolder]:
    if not places:
        raise BenchmarkError(f"--variant {name} needs run folders after its name")
    folders: dict[Path, Path] = {}
    for place in places:
        if not (found := sorted(Path(place).expanduser().rglob("checkpoint.pt"))):
            raise BenchmarkError(f"variant {name}: {place} is not a folder with a checkpoint.pt in or under it")
        folders |= {path.parent.resolve(): path.parent for path in found}
    runs = []
    for folder in folders.values():
        saved = read_checkpoint(folder)
        episodes = read_episodes(folder, saved["num_episodes"])
        runs.append(RunFolder(name, folder, saved["settings"], saved["global_step"], saved["batch_size"], episodes))
    return runs


def check_independent(runs: list[RunFolder]) -> None:
    """A run that counted twice would narrow the intervals for nothing."""
    folders: dict[Path, RunFolder] = {}
    seeds: dict[tuple[str, str, int], RunFolder] = {}
    for run in runs:
        if (other := folders.setdefault(run.folder.resolve(), run)) is not run:
            raise BenchmarkError(f"{run.folder} is in both {other.variant} and {run.variant}")
        env_id, seed = run.settings["env_id"], run.settings["seed"]
        if (other := seeds.setdefault((run.variant, env_id, seed), run)) is not run:
            raise BenchmarkError(f"variant {run.variant}: {other.folder} and {run.folder} are both seed {seed}")


def list_caveats(env_id: str, runs: list[RunFolder], steps: int, shortest: RunFolder | None) -> list[str]:
    notes = []
    if shortest and any(run.reached >= steps + shortest.batch_size for run in runs):
        notes.append(f"{env_id} is cut at step {steps:,}, where {shortest.folder} ends. --steps chooses another.")
    for name in dict.fromkeys(run.variant for run in runs):
        first, *others = [run.settings for run in runs if run.variant == name]
        differing = {key for other in others for key in first.keys() & other.keys() if first[key] != other[key]}
        if differing := differing - {"seed", "exp_name"}:
            notes.append(f"The runs of {name} on {env_id} differ in {', '.join(sorted(differing))}.")
    return notes


def main(
    variant: tyro.conf.UseAppendAction[list[list[str]]],
    steps: float | None = None,
    out: Path = Path("runs/draw"),
) -> int:
    """Compare runs that already exist. Each run's checkpoint gives its task and seed.

    Args:
        variant: a name, then its run folders or folders above them; repeat it; the first is the baseline
        steps: the step to compare at; None is where each task's shortest run ends
        out: the folder for the report
    """
    names, out = [words[0] if words else "" for words in variant], out.expanduser()
    check_request(names, out)
    if steps is not None and not (steps > 0 and steps.is_integer()):
        raise BenchmarkError("--steps must be a whole number above 0")
    runs = [run for name, *places in variant for run in read_runs(name, places)]
    check_independent(runs)
    env_ids = list(dict.fromkeys(run.settings["env_id"] for run in runs))
    check_task_names(env_ids)

    tasks, ends, notes = {}, {}, []
    for env_id in env_ids:
        own = [run for run in runs if run.settings["env_id"] == env_id]
        shortest = min(own, key=lambda run: run.reached or np.inf)  # one that never began sets no limit
        ends[env_id] = end = int(steps or shortest.reached)
        results = {name: [run.result_at(end) for run in own if run.variant == name] for name in names}
        tasks[env_id] = {name: Runs(found, len(found)) for name, found in results.items()}
        notes += list_caveats(env_id, own, end, None if steps else shortest)
    notes += [f"Variant {name}: {', '.join(str(run.folder) for run in runs if run.variant == name)}" for name in names]
    write_comparison(tasks, ends, notes, out)
    return 0


if __name__ == "__main__":
    run_command(main)

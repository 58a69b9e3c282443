"""Train variants over tasks and seeds, then draw them together.

python -m benchmark.compare --tasks CartPole-v1 --steps 1e5 --variant A a.py --variant B b.py
"""

import shlex
from pathlib import Path

import tyro

from benchmark import BenchmarkError, run_command
from benchmark.draw import Runs, check_request, write_comparison
from benchmark.provenance import list_jobs
from benchmark.results import SETUP, read_results
from benchmark.runner import DEFAULT_OPTIONS, RunFlags, train
from benchmark.suites import Job, Task, as_count, check_task_names


def make_task(
    env_id: str, steps: float, seeds: tuple[int, ...], name: str, command: str, flags: str
) -> Task:
    try:
        script, *own_flags = shlex.split(command) or [""]
        script = Path(script).expanduser().as_posix()
        # The variant's own come last, and win.
        words = shlex.join([*shlex.split(flags), *own_flags])
        return Task(env_id, script, as_count(steps), list(seeds), flags=words, variant=name)
    except ValueError as error:
        raise BenchmarkError(f"variant {name}: {error}") from error


def read_current_runs(folder: Path, jobs: list[Job]) -> Runs:
    """A stale result is left out: it could not be trained again, and must not stand in."""
    return Runs([result for result in read_results(folder, jobs) if not result.stale], len(jobs))


def describe_variant(folder: Path, jobs: list[Job]) -> str:
    task, results = jobs[0].task, read_current_runs(folder, jobs).results
    codes = ", ".join(dict.fromkeys(job.code for job in jobs))
    setups = sorted(
        {", ".join(f"{key} {result.notes.get(key)}" for key in SETUP) for result in results}
    )
    return "; ".join(
        [f"Variant {task.variant}: {task.script} {task.flags}".strip(), f"code {codes}", *setups]
    )


def main(
    tasks: tuple[str, ...],
    steps: float,
    variant: tyro.conf.UseAppendAction[list[tuple[str, str]]],
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5),
    flags: str = "",
    out: Path = Path("runs/compare"),
    options: RunFlags = DEFAULT_OPTIONS,
) -> int:
    """Train each variant on each task and seed, and compare them. Run it again to carry on.

    Args:
        tasks: Gymnasium ids
        steps: the length of each run, such as 1e6
        variant: a name, then a script and its flags in one pair of quotes; repeat it; the first is
            the baseline
        seeds: every variant runs with each of these
        flags: flags for every variant, as in --flags "--num-envs 8"
        out: the folder for the report, the curves and the runs
    """
    names, out = [name for name, _ in variant], out.expanduser()
    check_request(names, out)
    check_task_names(tasks)
    plan = {
        env_id: {
            name: list_jobs(make_task(env_id, steps, seeds, name, command, flags))
            for name, command in variant
        }
        for env_id in tasks
    }
    # Seed by seed, so that a comparison cut short has something of every variant.
    jobs = [
        plan[env_id][name][index]
        for index in range(len(seeds))
        for env_id in tasks
        for name in names
    ]
    folder = out / "results"
    failures = train(jobs, out / "runs", folder, options)
    found = {
        env_id: {name: read_current_runs(folder, plan[env_id][name]) for name in names}
        for env_id in tasks
    }
    notes = [
        describe_variant(folder, [job for job in jobs if job.task.variant == name])
        for name in names
    ]
    write_comparison(found, dict.fromkeys(tasks, int(steps)), notes, out)
    return int(failures > 0)


if __name__ == "__main__":
    run_command(main)

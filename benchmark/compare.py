"""Train variants over tasks and seeds, then draw them together.

python -m benchmark.compare --tasks CartPole-v1 --steps 1e5 --variant plain ppo_discrete.py --variant mine mine.py
"""

import shlex
from pathlib import Path

import tyro

from benchmark._cli import run_command
from benchmark._code import hash_job
from benchmark._comparison import Runs, check_request, write_comparison
from benchmark._pieces import SETUP
from benchmark.results import read_result
from benchmark.run import _check_counts, _train
from benchmark.suites import BenchmarkError, Job, Task, _as_count, _check_names


def _make_jobs(env_id: str, steps: float, seeds: tuple[int, ...], name: str, command: str, flags: str) -> list[Job]:
    try:
        script, *own = shlex.split(command) or [""]
        script = Path(script).expanduser().as_posix()
        words = shlex.join([*shlex.split(flags), *own])  # the variant's own come last, and win
        task = Task(env_id, script, _as_count(steps), list(seeds), None, words, variant=name)
    except ValueError as error:
        raise BenchmarkError(f"variant {name}: {error}") from error
    code = hash_job(Job(task, seeds[0]))
    return [Job(task, seed, code=code) for seed in seeds]


def _describe(name: str, jobs: list[Job], runs: list[Runs]) -> str:
    task, results = jobs[0].task, [result for each in runs for result in each.results]
    setups = sorted({", ".join(f"{key} {result.notes[key]}" for key in SETUP) for result in results})
    return "; ".join([f"{name}: {task.script} {task.flags}".strip(), f"code {jobs[0].code}", *setups])


def main(
    tasks: tuple[str, ...],
    steps: float,
    variant: tyro.conf.UseAppendAction[list[tuple[str, str]]],
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5),
    flags: str = "",
    out: Path = Path("runs/compare"),
    stop_at: int | None = None,
    workers: int | None = None,
    threads: int | None = None,
    slurm_partition: str | None = None,
    slurm_minutes: int = 240,
    slurm_gpus: int = 0,
) -> int:
    """Train each variant on each task and seed, then compare them. The same command again carries on.

    Args:
        tasks: Gymnasium ids
        steps: the length of each run, such as 1e6
        variant: a name, then a script and its flags in one pair of quotes; repeat it; the first is the baseline
        seeds: every variant runs with each of these
        flags: flags for every variant, as in --flags "--num-envs 8"
        out: the folder for the report, the curves and the runs
        stop_at: pause the runs at this step, to do long ones in pieces
        workers: runs side by side; None is one for each core
        threads: torch's threads for each Atari run; None shares out the cores
        slurm_partition: send the runs to this Slurm partition
        slurm_minutes: a Slurm job's time limit, at which it saves and queues again
        slurm_gpus: GPUs for each Slurm job
    """
    names, out = [name for name, _ in variant], out.expanduser()
    check_request(names, out)
    _check_names(tasks)
    _check_counts(stop_at, workers, threads, slurm_minutes)
    plan = {
        env_id: {name: _make_jobs(env_id, steps, seeds, name, command, flags) for name, command in variant}
        for env_id in tasks
    }
    # Seed by seed, so that a comparison cut short has something of every variant.
    jobs = [plan[env_id][name][index] for index in range(len(seeds)) for env_id in tasks for name in names]
    folder = out / "results"
    failures = _train(jobs, out / "runs", folder, stop_at, workers, threads, slurm_partition, slurm_minutes, slurm_gpus)

    found = {
        env_id: {
            name: Runs([result for job in own if (result := read_result(folder, job))], len(own))
            for name, own in variants.items()
        }
        for env_id, variants in plan.items()
    }
    notes = [_describe(name, plan[tasks[0]][name], [found[env_id][name] for env_id in tasks]) for name in names]
    write_comparison(found, dict.fromkeys(tasks, int(steps)), notes, out)
    return int(failures > 0)


if __name__ == "__main__":
    run_command(main)

"""Train a suite through the real scripts, then draw its report: python -m benchmark.run quick"""

from pathlib import Path

import tyro

from benchmark import BenchmarkError, run_command
from benchmark.probes import replay
from benchmark.provenance import list_jobs
from benchmark.report import write_report
from benchmark.results import is_stored, read_results
from benchmark.runner import DEFAULT_OPTIONS, RunFlags, train
from benchmark.suites import SUITES, read_suite


def main(
    suite: tyro.conf.Positional[str],
    tasks: tuple[str, ...] = (),
    peer: bool = True,
    results: Path = Path("runs/results"),
    runs: Path = Path("runs/benchmark"),
    suite_file: Path = SUITES,
    rerun_stale: bool = False,
    options: RunFlags = DEFAULT_OPTIONS,
) -> int:
    """Train a suite, then report. It skips finished runs, resumes others, and repeats stale ones.

    Args:
        suite: quick, classic, continuous or atari
        tasks: only these tasks of the suite
        peer: also run Stable-Baselines3's PPO with our settings, where the suite asks for it
        results: the folder for curves and the report
        runs: the folder for checkpoints and logs
        suite_file: the tasks, flags and seeds
        rerun_stale: also train Atari's stored results again, if they are stale
    """
    whole_suite = {task.env_id: task for task in read_suite(suite_file, suite)}
    if unknown := tasks - whole_suite.keys():
        raise BenchmarkError(f"{suite} has no task {min(unknown)}; it has {', '.join(whole_suite)}")
    chosen, folder = (
        [whole_suite[env_id] for env_id in dict.fromkeys(tasks or whole_suite)],
        results / suite,
    )
    jobs = [job for task in chosen for job in list_jobs(task)]
    if peer:
        jobs += [job for task in chosen for job in list_jobs(task, peer=True)]
    if is_stored(folder):  # or new curves would be filed under a probe that they do not follow
        for task in {(task.script, task.flags): task for task in chosen}.values():
            if difference := replay(task):
                raise BenchmarkError(
                    f"{task.env_id}: {difference}. Run python -m benchmark.probes --record first"
                )
    games = [job for job in jobs if job.task.script == "ppo_atari" and is_stored(folder)]
    stale = [job for job in games if any(old.stale for old in read_results(folder, [job]))]
    if spared := [] if rerun_stale else stale:
        print("Atari's stored results are stale. They take a day: train them with --rerun-stale.")
    failures = train([job for job in jobs if job not in spared], runs, folder, options)
    # The report on disk covers the whole suite; the exit status, only what was asked for.
    verdicts = write_report(list(whole_suite.values()), folder, folder)
    return int(failures > 0 or any(verdicts[task.env_id] != "pass" for task in chosen))


if __name__ == "__main__":
    run_command(main)

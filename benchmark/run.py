"""Train a suite through the real scripts, then draw its report.

python -m benchmark.run quick
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import datetime
from pathlib import Path

import psutil
import tyro
from tqdm import tqdm

from benchmark._cli import run_command
from benchmark._code import hash_job
from benchmark.execute import Workplace, execute, log_path, stop_children
from benchmark.report import write_report
from benchmark.results import _REPLACED, _set_aside, read_result
from benchmark.suites import SUITES, BenchmarkError, Job, list_jobs, read_suite


def run_here(jobs: list[Job], place: Workplace, workers: int) -> Iterator[tuple[Job, int]]:
    with ThreadPoolExecutor(workers) as pool:
        futures = {pool.submit(execute, job, place): job for job in jobs}
        try:
            for future in as_completed(futures):
                if error := future.exception():
                    tqdm.write(f"{futures[future].name}: {error!r}", sys.stderr)
                yield futures[future], 1 if error else future.result()
        except KeyboardInterrupt:
            pool.shutdown(wait=False, cancel_futures=True)
            stop_children()
            raise


def _check_counts(*counts: int | None) -> None:
    if any(count is not None and count < 1 for count in counts):
        raise BenchmarkError("--stop-at, --workers, --threads and --slurm-minutes must be above 0")


def _start_afresh(job: Job, runs: Path, results: Path) -> None:
    """Move the job's run and result out of the way. The run goes first, or it could be resumed under new code."""
    if (folder := job.folder(runs)).exists():
        kept = folder.rename(f"{folder}-stale-{datetime.now():%Y%m%d-%H%M%S-%f}")
        print(f"A stale run is kept as {kept}")
    print(f"A stale result is kept as {_set_aside(results, job)}")


def _train(
    jobs: list[Job],
    runs: Path,
    results: Path,
    stop_at: int | None,
    workers: int | None,
    threads: int | None,
    slurm_partition: str | None,
    slurm_minutes: int,
    slurm_gpus: int,
) -> int:
    """Carry on the jobs that are not finished, here or on Slurm, and return how many failed."""
    waiting = [job for job in jobs if not ((result := read_result(results, job)) and result.finished)]
    print(f"{len(jobs) - len(waiting)} of {len(jobs)} runs are already finished in {results}", flush=True)

    cores = psutil.cpu_count() or 1
    workers = workers or max(1, min(cores, len(waiting)))
    threads = threads or (1 if slurm_partition else max(1, cores // workers))
    place = Workplace(runs.absolute(), results.absolute(), threads, stop_at)
    if slurm_partition and waiting:
        from benchmark.slurm import run_on_slurm  # submitit is for POSIX systems only

        outcomes = run_on_slurm(waiting, place, slurm_partition, slurm_minutes, slurm_gpus)
    else:
        outcomes = run_here(waiting, place, workers)
    failures, replaced = 0, set((results / _REPLACED).glob("*.csv"))
    try:
        for job, status in tqdm(outcomes, total=len(waiting), unit="run", disable=None):
            tqdm.write(f"{job.name}: " + (_explain_failure(log_path(job, place)) if status else "done"))
            failures += status != 0
    finally:
        for path in sorted(set((results / _REPLACED).glob("*.csv")) - replaced):
            print(f"A new run took the place of an earlier result, which is kept as {path}")
    return failures


def _explain_failure(log: Path) -> str:
    last = log.read_text(errors="replace").splitlines()[-1:] if log.exists() else []
    return "\n  ".join([f"failed, see {log}", *(line for line in last if line.startswith("error:"))])


def main(
    suite: tyro.conf.Positional[str],
    tasks: tuple[str, ...] = (),
    peer: bool = True,
    results: Path = Path("runs/results"),
    runs: Path = Path("runs/benchmark"),
    suite_file: Path = SUITES,
    stop_at: int | None = None,
    workers: int | None = None,
    threads: int | None = None,
    slurm_partition: str | None = None,
    slurm_minutes: int = 240,
    slurm_gpus: int = 0,
    rerun_stale: bool = False,
) -> int:
    """Train a suite, then draw its report. Finished runs are skipped, and interrupted ones resumed.

    Args:
        suite: quick, classic, continuous or atari
        tasks: only these tasks of the suite
        peer: also run Stable-Baselines3's PPO with our settings, where the suite asks for it
        results: the folder for curves and the report
        runs: the folder for checkpoints and logs
        suite_file: the tasks, flags and seeds
        stop_at: pause our runs at this step, to do a long one in pieces
        workers: runs side by side; None is one for each core
        threads: torch's threads for each Atari run; None shares out the cores
        slurm_partition: send the runs to this Slurm partition
        slurm_minutes: a Slurm job's time limit, at which it saves and queues again
        slurm_gpus: GPUs for each Slurm job
        rerun_stale: train from step 0 each run whose result is not of today's code; the old one is kept
    """
    _check_counts(stop_at, workers, threads, slurm_minutes)
    chosen, folder = read_suite(suite_file, suite, tasks), results.absolute() / suite
    jobs = [
        job for by_peer in ([False, True] if peer else [False]) for task in chosen for job in list_jobs(task, by_peer)
    ]
    stale = [job for job in jobs if (result := read_result(folder, job)) and result.notes.get("code") != hash_job(job)]
    if rerun_stale:
        for job in stale:
            _start_afresh(job, runs, folder)
    elif stale:
        print(f"{len(stale)} of {len(jobs)} runs are of other or unrecorded code. --rerun-stale trains them afresh.")
    failures = _train(jobs, runs, folder, stop_at, workers, threads, slurm_partition, slurm_minutes, slurm_gpus)
    # The report on disk covers the whole suite; the exit status, only what was asked for.
    verdicts = write_report(read_suite(suite_file, suite), folder, folder)
    return int(failures > 0 or any(verdicts[task.env_id] != "pass" for task in chosen))


if __name__ == "__main__":
    run_command(main)

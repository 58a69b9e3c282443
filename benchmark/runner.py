"""Carries jobs forward, here or on Slurm, and stores their curves as far as they get."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import joblib
import psutil
import submitit
import tyro
from tqdm import tqdm

from benchmark import BenchmarkError, child_variables
from benchmark.provenance import describe_machine, hash_code
from benchmark.results import ORIGIN, note_origin, read_results, read_run_folder, store_run
from benchmark.suites import Job


@dataclass(frozen=True)
class RunOptions:
    """How the runs are carried out."""

    stop_at: int | None = None  # pause our runs at this step, to do long ones in pieces
    workers: int | None = None  # runs side by side; None is one for each core
    threads: int | None = None  # torch's threads for each Atari run; None shares out the cores
    slurm_partition: str | None = None  # send the runs to this Slurm partition
    slurm_minutes: int = 240  # a Slurm job's time limit, at which it saves and queues again
    slurm_gpus: int = 0  # GPUs for each Slurm job

    def __post_init__(self) -> None:
        counts = (self.stop_at, self.workers, self.threads, self.slurm_minutes)
        if any(count is not None and count < 1 for count in counts):
            raise BenchmarkError(
                "--stop-at, --workers, --threads and --slurm-minutes must be above 0"
            )


RunFlags = Annotated[RunOptions, tyro.conf.arg(name="")]  # --workers, not --options.workers
DEFAULT_OPTIONS = RunOptions()


@dataclass
class Workplace:
    runs: Path  # checkpoints and logs
    results: Path  # curves
    threads: int  # for each job
    stop_at: int | None

    def log(self, job: Job) -> Path:
        return job.folder(self.runs) / "output.log"


def train(jobs: list[Job], runs: Path, results: Path, options: RunOptions) -> int:
    """Carry on each job that has no finished, current result, and return how many failed."""
    waiting = [
        job
        for job in jobs
        if not any(old.finished and not old.stale for old in read_results(results, [job]))
    ]
    print(
        f"{len(jobs) - len(waiting)} of {len(jobs)} runs are already finished in {results}",
        flush=True,
    )
    if stale := sum(result.stale for result in read_results(results, jobs)):
        print(
            f"Stale results to train again: {stale}. The old ones move to {results / 'replaced'}",
            flush=True,
        )
    if not waiting:
        return 0
    cores = joblib.cpu_count()  # those that taskset and a container's quota allow
    workers = options.workers or min(cores, len(waiting))
    threads = options.threads or (1 if options.slurm_partition else max(1, cores // workers))
    place = Workplace(runs.absolute(), results.absolute(), threads, options.stop_at)
    outcomes = (
        run_on_slurm(waiting, place, options)
        if options.slurm_partition
        else run_here(waiting, place, workers)
    )
    failures = 0
    for job, status in tqdm(outcomes, total=len(waiting), unit="run", disable=None):
        log = place.log(job)
        last = (
            log.read_text(encoding="utf-8", errors="replace").splitlines()[-1:]
            if log.exists()
            else []
        )
        tqdm.write(
            "\n  ".join([f"{job.name}: failed, see {log}", *last])
            if status
            else f"{job.name}: done"
        )
        failures += status != 0
    return failures


def execute(job: Job, place: Workplace) -> int:
    """Start or resume the job, store its result, and return its exit status."""
    folder = job.folder(place.runs)
    folder.mkdir(parents=True, exist_ok=True)
    with place.log(job).open("a", encoding="utf-8") as log:
        try:
            command = [sys.executable, *job.program, *prepare_start(job, place)]
            variables = child_variables(
                OMP_NUM_THREADS=str(place.threads), PYTHONIOENCODING="utf-8"
            )
            status = subprocess.call(command, stdout=log, stderr=log, env=variables)
            if (folder / "checkpoint.pt").exists() or (job.peer and status == 0):
                store_run(job, folder, place.results)
        except (
            BenchmarkError,
            OSError,
        ) as error:  # into the log, which is where the user is sent, also from a cluster
            print(f"error: {error}", file=log)
            return 1
    return status


def prepare_start(job: Job, place: Workplace) -> list[str]:
    """Ready the run's folder, and return the flags that start or resume it."""
    folder = job.folder(place.runs)
    if hash_code(job.task, job.peer) != job.code:
        raise BenchmarkError(
            f"{job.task.script} or its task was edited after the command began; run it again"
        )
    if job.peer:  # it keeps no checkpoint, and starts again
        for name in ("episodes.csv", ORIGIN):
            (folder / name).unlink(missing_ok=True)
    note_origin(folder, describe_machine())
    flags = [*job.flags, f"--run-dir={folder}"]
    if (folder / "checkpoint.pt").exists():
        # A piece that was killed has not noted its own.
        note_origin(folder, read_run_folder(folder).setup)
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        # Left out, since a resumed run has weights of its own.
        parser.add_argument("--init-from", "--init_from")
        flags = [*parser.parse_known_args(job.flags)[1], f"--resume={folder}"]
    if not job.peer and place.stop_at and place.stop_at < job.task.steps:
        flags.append(f"--stop-at={place.stop_at}")
    return flags


def stop_children() -> list[psutil.Process]:
    """Ask the scripts that this process started to save and stop."""
    children = psutil.Process().children()
    for child in children:
        child.terminate()
    return children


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


def run_on_slurm(
    jobs: list[Job], place: Workplace, options: RunOptions
) -> Iterator[tuple[Job, int]]:
    try:
        executor = submitit.AutoExecutor(
            place.runs / "slurm", cluster="slurm", slurm_max_num_timeout=100
        )
        executor.update_parameters(name="ppo", slurm_partition=options.slurm_partition)
        executor.update_parameters(timeout_min=options.slurm_minutes, cpus_per_task=place.threads)
        if options.slurm_gpus:
            executor.update_parameters(gpus_per_node=options.slurm_gpus)
        submitted = executor.map_array(SlurmJob(), jobs, [place] * len(jobs))
    except RuntimeError as error:
        raise BenchmarkError(f"cannot submit to Slurm: {error}") from error
    for done in submitit.helpers.as_completed(submitted):
        yield jobs[submitted.index(done)], 1 if done.exception() else done.result()


class SlurmJob:
    def __call__(self, job: Job, place: Workplace) -> int:
        # Slurm's warning of the time limit reaches every process, and would kill the script.
        # Started from a thread that blocks the signal, the script inherits the block.
        block_warning = partial(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGUSR2])
        with ThreadPoolExecutor(1, initializer=block_warning) as pool:
            status = pool.submit(execute, job, place).result()
        if status in (128 + signal.SIGTERM, -signal.SIGTERM):
            # Pre-empted, and saved. With a result, submitit would take the requeued job for done.
            os._exit(128 + signal.SIGTERM)
        return status

    def checkpoint(self, job: Job, place: Workplace) -> submitit.helpers.DelayedSubmission:
        """submitit calls this shortly before the time limit, and queues what it returns."""
        psutil.wait_procs(stop_children(), timeout=60)
        return submitit.helpers.DelayedSubmission(self, job, place)

"""Carries one job forward in a process of its own, and stores its curve as far as it got."""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmark._code import hash_job
from benchmark._folders import read_checkpoint, read_episodes
from benchmark._pieces import begin_piece, describe_pieces
from benchmark.machine import ROOT
from benchmark.results import Result, last_100_curve, write_result
from benchmark.suites import BenchmarkError, Job


@dataclass
class Workplace:
    runs: Path  # checkpoints and logs
    results: Path  # curves
    threads: int  # for each job
    stop_at: int | None = None


def log_path(job: Job, place: Workplace) -> Path:
    return job.folder(place.runs) / "output.log"


def execute(job: Job, place: Workplace) -> int:
    """Start or resume the job, and return its exit status. Stable-Baselines3 has no checkpoints, and starts again."""
    job.folder(place.runs).mkdir(parents=True, exist_ok=True)
    try:
        status = _run_piece(job, place)
        store(job, place, status)
    except BenchmarkError as error:  # into the log, which is where the user is sent, also from a cluster
        with log_path(job, place).open("a", encoding="utf-8") as log:
            print(f"error: {error}", file=log)
        return 1
    return status


def _run_piece(job: Job, place: Workplace) -> int:
    folder = job.folder(place.runs)
    code, resuming = hash_job(job), (folder / "checkpoint.pt").exists()
    if job.code not in ("", code):
        raise BenchmarkError(f"{job.task.script} was edited after the comparison began; run the command again")
    if job.peer:
        for name in ("episodes.csv", "pieces.jsonl"):
            (folder / name).unlink(missing_ok=True)
    saved = read_checkpoint(folder) if resuming else {}
    begin_piece(folder, code, saved.get("global_step", 0), saved.get("setup", {}))
    flags = [*_without_init_from(job.flags), f"--resume={folder}"] if resuming else [*job.flags, f"--run-dir={folder}"]
    if not job.peer and place.stop_at and place.stop_at < job.task.steps:
        flags.append(f"--stop-at={place.stop_at}")
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    variables = os.environ | {"OMP_NUM_THREADS": str(place.threads), "PYTHONPATH": search_path}
    with log_path(job, place).open("a") as log:
        return subprocess.call([sys.executable, *job.program, *flags], stdout=log, stderr=log, env=variables)


def _without_init_from(flags: list[str]) -> list[str]:
    """A resumed run has weights of its own."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--init-from", "--init_from")
    return parser.parse_known_args(flags)[1]


def store(job: Job, place: Workplace, status: int) -> None:
    folder, steps = job.folder(place.runs), job.task.steps
    if job.peer:
        if status:
            return
        reached, count, finished = steps, None, True
        setup = json.loads((folder / "setup.json").read_text()) if (folder / "setup.json").exists() else {}
    elif (folder / "checkpoint.pt").exists():
        saved = read_checkpoint(folder)
        reached, count, setup = saved["global_step"], saved["num_episodes"], saved["setup"]
        batch_size = saved["settings"]["num_envs"] * saved["settings"]["num_steps"]
        finished = reached >= steps or reached + batch_size > (job.task.schedule or steps)
    else:
        return
    if not reached:
        return
    notes = {"command": job.command, **describe_pieces(folder, reached, setup), "steps": str(reached)}
    notes["status"] = "finished" if finished else "partial"
    write_result(place.results, job, Result(notes, last_100_curve(read_episodes(folder, count), steps, reached)))


def stop_children() -> list[psutil.Process]:
    """Ask the scripts that this process started to save and stop."""
    children = psutil.Process().children()
    for child in children:
        child.terminate()
    return children

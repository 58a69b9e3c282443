"""One timed run in a process of its own, so that start-up and peak memory are the run's alone.

Ours and the peer are timed alike, from outside: by the clock around each vector step.
"""

import importlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil

WARM_UP = 2  # iterations left out of the steady figures; compilation falls in them


@dataclass
class Trial:
    steps_per_second: float
    environment: float  # the shares of an iteration's time
    acting: float
    update: float  # with advantages and logging
    process_seconds: float
    peak_megabytes: float


def run_trial(kind: str, script: str, flags: list[str], iterations: int, cache: str | None = None) -> Trial:
    """kind is ours, peer or environment. cache is the folder for compiled code."""
    with TemporaryDirectory() as folder, open(Path(folder, "log"), "w+") as log:
        command = [sys.executable, "-m", "benchmark.trial", kind, script, str(iterations), folder, *flags]
        variables = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent.parent)}
        variables["TORCHINDUCTOR_CACHE_DIR"] = cache or folder
        start, peak = time.perf_counter(), 0
        with psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, cwd=folder, env=variables) as process:
            while process.poll() is None:
                peak = max(peak, measure_memory(process))
                time.sleep(0.1)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(f"error: {kind} {script} {' '.join(flags)} failed:\n{log.read()[-2000:]}")
        steady = json.loads(Path(folder, "steady.json").read_text())
    return Trial(**steady, process_seconds=seconds, peak_megabytes=peak / 1e6)


def measure_memory(process: psutil.Process) -> int:
    """Resident bytes of the main process. Workers share most of theirs with it, and are left out."""
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def time_steps(envs: Any, clock: list[tuple[float, float]]) -> Any:
    step = envs.step

    def timed_step(actions: Any) -> Any:
        start = time.perf_counter()
        result = step(actions)
        clock.append((start, time.perf_counter()))
        return result

    envs.step = timed_step
    return envs


def split_time(clock: list[tuple[float, float]], num_steps: int, num_envs: int) -> dict[str, float]:
    """Steady speed and its split. The gap after a rollout's last step is the update; other gaps are acting."""
    starts, ends = np.array(clock[WARM_UP * num_steps : len(clock) - num_steps + 1]).T
    stepping = (ends - starts)[:-1]
    gaps = (starts[1:] - ends[:-1]).reshape(-1, num_steps)
    total = starts[-1] - starts[0]
    return {
        "steps_per_second": len(stepping) * num_envs / total,
        "environment": stepping.sum() / total,
        "acting": gaps[:, :-1].sum() / total,
        "update": gaps[:, -1].sum() / total,
    }


def main() -> None:
    kind, name, iterations, folder, *flags = sys.argv[1:]
    script: Any = importlib.import_module(name)
    args = script.parse_args([*flags, "--run-dir", folder])
    rollouts = WARM_UP + int(iterations) + 1  # the last one only marks where the update before it ended
    args.stop_at = rollouts * args.batch_size
    clock: list[tuple[float, float]] = []
    if kind == "ours":
        vectorize = script._vectorize
        script._vectorize = lambda *inputs, **settings: time_steps(vectorize(*inputs, **settings), clock)
        script.train(args)
    elif kind == "peer":
        from benchmark.peer import make_peer

        peer = make_peer(script, args)
        time_steps(peer.env, clock)
        peer.learn(args.stop_at)
    else:
        envs = time_steps(script.make_envs(args), clock)
        envs.reset(seed=args.seed)
        for actions in [envs.action_space.sample() for _ in range(rollouts * args.num_steps)]:
            envs.step(actions)
        envs.close()
    Path(folder, "steady.json").write_text(json.dumps(split_time(clock, args.num_steps, args.num_envs)))


if __name__ == "__main__":
    main()

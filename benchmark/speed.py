"""Time the scripts beside Stable-Baselines3's PPO. Run it on an idle machine.

python -m benchmark.speed --device cuda
"""

import sys
from dataclasses import asdict, dataclass
from statistics import median
from tempfile import TemporaryDirectory
from typing import Literal

import psutil
import tyro

from benchmark.machine import describe_machine
from benchmark.trial import Trial, run_trial

TaskName = Literal["CartPole", "HalfCheetah", "Breakout"]


@dataclass
class _Workload:
    script: str
    flags: str  # for both sides
    iterations: int  # timed in each trial
    variants: tuple[str, ...]  # further flags for ours


Task = _Workload  # its name in older programs; the suites have the one Task

TASKS: dict[TaskName, _Workload] = {
    "CartPole": _Workload(
        "ppo_discrete",
        "--env-id CartPole-v1 --num-envs 4 --num-steps 128 --num-minibatches 4 --update-epochs 4",
        160,
        ("", "--compile"),
    ),
    "HalfCheetah": _Workload(
        "ppo_continuous_beta",
        "--env-id HalfCheetah-v5 --num-envs 1 --num-steps 2048 --num-minibatches 32 --update-epochs 10",
        6,
        ("", "--compile"),
    ),
    "Breakout": _Workload(
        "ppo_atari",
        "--env-id BreakoutNoFrameskip-v4 --num-envs 8 --num-steps 128 --num-minibatches 4 --update-epochs 4",
        5,
        ("", "--env-backend native", "--precision float32"),
    ),
}


def tune_peer(task: _Workload, flags: list[str]) -> list[str]:
    """The thread count, and for Atari the kind of vector environment, at which the peer is fastest."""

    def speed(extra: list[str]) -> float:
        trial = run_trial("peer", task.script, flags + extra, max(2, task.iterations // 2))
        print(f"Stable-Baselines3 {' '.join(extra)}: {trial.steps_per_second:.0f} steps/s", file=sys.stderr)
        return trial.steps_per_second

    cores = psutil.cpu_count() or 1
    threads = [["--num-threads", str(count)] for count in sorted({1, 2, 4, 8, cores}) if count <= cores]
    backends = [[], ["--env-backend", "workers"]] if task.script == "ppo_atari" else [[]]
    return max((count + backend for count in threads for backend in backends), key=speed)


def format_row(label: str, trials: list[Trial], peers: list[Trial]) -> str:
    ratios = [ours.steps_per_second / peer.steps_per_second for ours, peer in zip(trials, peers, strict=True)]
    typical = Trial(**{name: median(getattr(trial, name) for trial in trials) for name in asdict(trials[0])})
    cells = [
        label,
        "" if trials is peers else f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{typical.steps_per_second:,.0f}",
        f"{typical.environment:.0%}, {typical.acting:.0%}, {typical.update:.0%}",
        f"{trials[0].process_seconds:.0f}, {typical.process_seconds:.0f}",
        f"{typical.peak_megabytes:,.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def compare(name: TaskName, device: str, pairs: int) -> None:
    task = TASKS[name]
    flags = [*task.flags.split(), "--device", device]
    variants = list(task.variants)
    if name == "Breakout" and device != "cpu":
        variants.append("--env-backend native --compile")
    peer_flags = tune_peer(task, flags)
    peers: list[Trial] = []
    ours: dict[str, list[Trial]] = {variant: [] for variant in variants}
    with TemporaryDirectory() as cache:  # empty, so that the first trial compiles from cold
        for _ in range(pairs):
            peers.append(run_trial("peer", task.script, flags + peer_flags, task.iterations))
            for variant, trials in ours.items():
                trials.append(run_trial("ours", task.script, flags + variant.split(), task.iterations, cache))

    print(f"\n| {name} | Ratio (range) | Steps/s | Environment, acting, update | Process s: first, median | Peak MB |")
    print("|---|---|---|---|---|---|")
    print(format_row(f"Stable-Baselines3, `{' '.join(peer_flags)}`", peers, peers))
    for variant, trials in ours.items():
        print(format_row(f"Ours, `{variant}`" if variant else "Ours", trials, peers))
    for backend in ["", "--env-backend native"] if name == "Breakout" else [""]:
        alone = run_trial("environment", task.script, flags + backend.split(), task.iterations)
        print(
            f"| Environment alone{backend and f', `{backend}`'} | | {alone.steps_per_second:,.0f} | | | |", flush=True
        )


def main(device: str = "cpu", tasks: tuple[TaskName, ...] = tuple(TASKS), pairs: int = 3) -> None:
    """Print a Markdown table of speeds for each task.

    Args:
        device: the torch device for both
        tasks: which tasks to time
        pairs: how many times Stable-Baselines3 and ours take turns
    """
    if pairs < 3:
        sys.exit("error: --pairs must be 3 or more, for a median to mean something")
    print("; ".join(describe_machine().values()))
    for name in tasks:
        compare(name, device, pairs)


if __name__ == "__main__":
    tyro.cli(main)

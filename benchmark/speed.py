"""Time the scripts beside Stable-Baselines3's PPO, on an idle machine: python -m benchmark.speed"""

import importlib
import math
import sys
import time
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from typing import Literal

import psutil

from benchmark import BenchmarkError, run_command
from benchmark.pages import format_table
from benchmark.provenance import describe_machine
from benchmark.timing import Trial, race_to_score, run_trial

TaskName = Literal["CartPole", "Acrobot", "LunarLander", "Pendulum", "Hopper", "HalfCheetah", "Breakout"]
SEEDS = (1, 2, 3)
PATIENCE = 10  # a side has this many times the other's time to reach a score


@dataclass
class Workload:
    """Settings that both sides get."""

    script: str
    env_id: str
    num_envs: int
    num_steps: int
    num_minibatches: int
    update_epochs: int
    iterations: int  # timed in each trial
    variants: tuple[str, ...] = ("", "--compile")  # further flags for ours

    def time(self, flags: str, peer: bool = False, **variables: str) -> Trial:
        program = f"benchmark.peer {self.script}" if peer else self.script
        update = f"--num-minibatches {self.num_minibatches} --update-epochs {self.update_epochs}"
        command = f"{program} --env-id {self.env_id} {update} {flags}".split()
        return run_trial(command, self.num_envs, self.num_steps, self.iterations, **variables)


ATARI_VARIANTS = ("", "--env-backend native", "--precision float32")
WORKLOADS = {
    "CartPole": Workload("ppo_discrete", "CartPole-v1", 4, 128, 4, 4, iterations=80),
    "HalfCheetah": Workload("ppo_continuous_beta", "HalfCheetah-v5", 1, 2048, 32, 10, iterations=4),
    "Breakout": Workload("ppo_atari", "BreakoutNoFrameskip-v4", 8, 128, 4, 4, iterations=2, variants=ATARI_VARIANTS),
}
RACES = {
    "CartPole": ("ppo_discrete", "CartPole-v1", 475),
    "Acrobot": ("ppo_discrete", "Acrobot-v1", -100),
    "LunarLander": ("ppo_discrete", "LunarLander-v3", 200),
    "Pendulum": ("ppo_continuous_beta", "Pendulum-v1", -250),
    "Hopper": ("ppo_continuous_beta", "Hopper-v5", 2000),
    "HalfCheetah": ("ppo_continuous_beta", "HalfCheetah-v5", 1500),
}


def tune_peer(workload: Workload, device: str) -> str:
    """The thread count, and for Atari the kind of vector environment, at which the peer is fastest."""
    cores = psutil.cpu_count() or 1
    choices = [f"--num-threads {count}" for count in sorted({1, 2, 4, 8, cores}) if count <= cores]
    if workload.script == "ppo_atari":
        choices += [f"{choice} --env-backend workers" for choice in choices]
    shorter = replace(workload, iterations=workload.iterations // 2)
    speeds = {choice: shorter.time(f"--device {device} {choice}", peer=True).steps_per_second for choice in choices}
    print(
        *(f"Stable-Baselines3 {choice}: {speeds[choice]:.0f} steps/s" for choice in choices), sep="\n", file=sys.stderr
    )
    return max(choices, key=lambda choice: speeds[choice])


def time_environment(workload: Workload, flags: str) -> float:
    """Steps a second of our vector environment under random actions: the ceiling for any learner."""
    script = importlib.import_module(workload.script)
    args = script.parse_args(f"--env-id {workload.env_id} --num-envs {workload.num_envs} {flags}".split())
    with closing(script.make_envs(script.resolve_args(args))) as envs:
        envs.reset(seed=args.seed)
        actions = [envs.action_space.sample() for _ in range(workload.iterations * workload.num_steps)]
        start = time.perf_counter()
        for action in actions:
            envs.step(action)
        return len(actions) * workload.num_envs / (time.perf_counter() - start)


def list_speed_cells(trials: list[Trial], peers: list[Trial]) -> list[str]:
    ratios = [ours.steps_per_second / peer.steps_per_second for ours, peer in zip(trials, peers, strict=True)]
    speed, seconds, megabytes = map(median, zip(*trials, strict=True))
    ratio = "" if trials is peers else f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
    return [ratio, f"{speed:,.0f}", f"{trials[0].process_seconds:.0f}, {seconds:.0f}", f"{megabytes:,.0f}"]


def tabulate_speeds(name: str, device: str, pairs: int) -> str:
    workload, peer_flags = WORKLOADS[name], tune_peer(WORKLOADS[name], device)
    peers: list[Trial] = []
    ours: dict[str, list[Trial]] = {variant: [] for variant in workload.variants}
    if name == "Breakout" and device != "cpu":
        ours["--env-backend native --compile"] = []
    with TemporaryDirectory() as cache:  # empty, so that the first trial compiles from cold
        for _ in range(pairs):
            peers.append(workload.time(f"--device {device} {peer_flags}", peer=True))
            for variant, trials in ours.items():
                trials.append(workload.time(f"--device {device} {variant}", TORCHINDUCTOR_CACHE_DIR=cache))
    rows = [[f"Stable-Baselines3, `{peer_flags}`", *list_speed_cells(peers, peers)]]
    for variant, trials in ours.items():
        rows.append([f"Ours, `{variant}`" if variant else "Ours", *list_speed_cells(trials, peers)])
    for backend in ["", "--env-backend native"] if name == "Breakout" else [""]:
        label = f"Environment alone, `{backend}`" if backend else "Environment alone"
        rows.append([label, "", f"{time_environment(workload, backend):,.0f}", "", ""])
    return format_table([name, "Ratio (range)", "Steps/s", "Process s: first, median", "Peak MB"], rows)


def race(name: str, seed: int, device: str, max_seconds: float) -> tuple[float, float]:
    """Our seconds to the task's score, and the peer's. Only the task, the seed and the device are given to either."""
    script, env_id, score = RACES[name]
    flags = ["--env-id", env_id, "--seed", str(seed), "--device", device]
    ours = race_to_score([script, *flags], score, max_seconds)
    limit = PATIENCE * ours if math.isfinite(ours) else max_seconds
    peer = race_to_score(["benchmark.peer", "defaults", *flags], score, limit)
    if math.isinf(ours) and max_seconds < PATIENCE * peer < math.inf:  # ours may have been cut off too soon
        ours = race_to_score([script, *flags], score, PATIENCE * peer)
    print(f"{name}, seed {seed}: ours {ours:.1f} s, Stable-Baselines3 {peer:.1f} s", file=sys.stderr)
    return ours, peer


def format_seconds(own: float, other: float) -> str:
    if own > PATIENCE * other:
        return f"not in {PATIENCE}x"
    return f"{own:,.1f}" if math.isfinite(own) else "not reached"


def tabulate_races(times: dict[str, list[tuple[float, float]]]) -> str:
    """A side that is not there in time counts as PATIENCE times slower. If neither gets there, there is no ratio."""
    rows, ratios = [], []
    for name, pairs in times.items():
        ratio = math.nan
        if all(math.isfinite(min(pair)) for pair in pairs):
            ratio = median(min(max(peer / ours, 1 / PATIENCE), PATIENCE) for ours, peer in pairs)
        ratios.append(ratio)
        ours_cell = "; ".join(format_seconds(ours, peer) for ours, peer in pairs)
        peer_cell = "; ".join(format_seconds(peer, ours) for ours, peer in pairs)
        rows.append([name, f"{RACES[name][2]:,}", ours_cell, peer_cell, format_ratio(ratio)])
    mean = geometric_mean(ratios) if all(map(math.isfinite, ratios)) else math.nan
    rows.append(["Geometric mean", "", "", "", format_ratio(mean)])
    return format_table(["Task", "Score", "Ours, s", "Stable-Baselines3, s", "Its time over ours"], rows)


def format_ratio(ratio: float) -> str:
    bounds = {PATIENCE: f"{PATIENCE} or more", 1 / PATIENCE: f"{1 / PATIENCE} or less"}
    return "none" if math.isnan(ratio) else bounds.get(round(ratio, 9), f"{ratio:.2f}")


def main(
    tables: tuple[Literal["equal-settings", "time-to-score"], ...] = ("equal-settings", "time-to-score"),
    tasks: tuple[TaskName, ...] = (),
    device: str = "cpu",
    pairs: int = 3,
    max_seconds: float = 1800,
) -> int:
    """Print Markdown tables of steps a second at equal settings, and of seconds to a score at each side's defaults.

    Args:
        tables: which tables to make
        tasks: only these tasks, in whichever table has them
        device: the torch device for both sides
        pairs: how many times the sides take turns at equal settings
        max_seconds: when to give up on a score that neither side has reached
    """
    workloads = [name for name in tasks or WORKLOADS if name in WORKLOADS and "equal-settings" in tables]
    races = [name for name in tasks or RACES if name in RACES and "time-to-score" in tables]
    if unknown := set(tasks) - {*workloads, *races}:
        raise BenchmarkError(f"{min(unknown)} is in none of the chosen --tables")
    if pairs < 3 or not max_seconds > 0:
        raise BenchmarkError("--pairs must be 3 or more, for a median to mean something, and --max-seconds above 0")
    if races and sys.platform == "darwin":
        raise BenchmarkError("macOS cannot hold a process to one core: use --tables equal-settings")
    print("; ".join(describe_machine().values()))
    for name in workloads:
        print("\n" + tabulate_speeds(name, device, pairs), flush=True)
    if races:
        print(
            "\n" + tabulate_races({name: [race(name, seed, device, max_seconds) for seed in SEEDS] for name in races})
        )
    return 0


if __name__ == "__main__":
    run_command(main)

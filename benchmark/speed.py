"""Time the scripts beside Stable-Baselines3's PPO, on an idle machine: python -m benchmark.speed"""

import importlib
import math
import sys
import time
from contextlib import closing
from dataclasses import replace
from statistics import geometric_mean, median
from typing import Literal

import joblib

from benchmark import BenchmarkError, run_command
from benchmark.pages import format_table
from benchmark.provenance import describe_machine
from benchmark.suites import are_seeds
from benchmark.timing import COLUMNS, TABLES, Workload, race_to_score, time_in_turns

Table = Literal["equal-settings", "time-to-score", "atari"]
WORKLOADS, RACES = TABLES["equal-settings"], TABLES["time-to-score"] | TABLES["atari"]
PEERS = {"SB3 defaults": ["benchmark.peer", "defaults"], "SB3 Zoo": ["benchmark.zoo"]}
PATIENCE = 10  # a side has this many times the other's time to reach a score


def tune_peer(peer: Workload) -> str:
    """The thread count, and for Atari the backend, at which the peer is fastest."""
    cores = joblib.cpu_count()
    choices = [f"--num-threads {count}" for count in sorted({1, 2, 4, 8, cores}) if count <= cores]
    if peer.script.endswith("ppo_atari"):
        choices += [f"{choice} --env-backend workers" for choice in choices]
    shorter = replace(peer, iterations=peer.iterations // 2)
    return max(choices, key=lambda choice: shorter.with_flags(choice).time().steps_per_second)


def time_environment(workload: Workload) -> float:
    """Steps a second of our environments under random actions: the ceiling for any learner."""
    script = importlib.import_module(workload.script)
    args = script.parse_args(f"{workload.flags} --num-envs {workload.num_envs}".split())
    with closing(script.make_envs(script.resolve_args(args))) as envs:
        envs.reset(seed=args.seed)
        actions = [
            envs.action_space.sample() for _ in range(workload.iterations * workload.num_steps)
        ]
        start = time.perf_counter()
        for action in actions:
            envs.step(action)
        return len(actions) * workload.num_envs / (time.perf_counter() - start)


def tabulate_speeds(name: str, device: str, pairs: int) -> str:
    table = WORKLOADS[name]
    ours = Workload(**table["workload"]).with_flags(f"--device {device}")
    peer = replace(ours, script=f"benchmark.peer {ours.script}")
    fastest = tune_peer(peer)
    sides = {f"Stable-Baselines3, `{fastest}`": peer.with_flags(fastest)}
    for flags in table["variants"] + (table.get("gpu_variants", []) if device != "cpu" else []):
        sides[f"Ours, `{flags}`" if flags else "Ours"] = ours.with_flags(flags)
    rows = time_in_turns(sides, pairs)
    for flags in table["backends"]:
        label = f"Environment alone, `{flags}`" if flags else "Environment alone"
        rows.append([label, "", f"{time_environment(ours.with_flags(flags)):,.0f}", "", ""])
    return format_table([name, *COLUMNS], rows)


def list_peers(name: str) -> list[str]:
    """Stable-Baselines3's defaults have no wrappers or convolution for Atari."""
    return ["SB3 Zoo"] if name in TABLES["atari"] else list(PEERS)


def race(name: str, seed: int, device: str, max_seconds: float) -> list[float]:
    """Our seconds to the score, and each peer's. Each is given only the task, seed and device."""
    script, score = RACES[name]["script"], RACES[name]["score"]
    flags = ["--env-id", RACES[name]["env_id"], "--seed", str(seed), "--device", device]
    ours = race_to_score([script, *flags], score, max_seconds)
    limit = PATIENCE * ours if math.isfinite(ours) else max_seconds
    sides = list_peers(name)
    peers = [race_to_score([*PEERS[side], *flags], score, limit) for side in sides]
    due = PATIENCE * max(filter(math.isfinite, peers), default=0)
    if math.isinf(ours) and max_seconds < due:  # ours may have been cut off too soon
        ours = race_to_score([script, *flags], score, due)
    seconds = ", ".join(f"{side} {time:.1f} s" for side, time in zip(sides, peers, strict=True))
    print(f"{name}, seed {seed}: ours {ours:.1f} s, {seconds}", file=sys.stderr)
    return [ours, *peers]


def format_seconds(own: float, other: float) -> str:
    if own > PATIENCE * other:
        return f"not in {PATIENCE}x"
    return f"{own:,.1f}" if math.isfinite(own) else "not reached"


def find_ratio(pairs: list[tuple[float, float]]) -> float:
    """A side that is too late counts as PATIENCE times slower. If both are, there is no ratio."""
    if not all(math.isfinite(min(pair)) for pair in pairs):
        return math.nan
    return median(min(max(peer / ours, 1 / PATIENCE), PATIENCE) for ours, peer in pairs)


def tabulate_races(times: dict[str, list[list[float]]]) -> str:
    """For each task, a list of what race returned for each seed."""
    rows: list[list[str]] = []
    ratios: list[list[float]] = []
    for name, races in times.items():
        ours_cell = "; ".join(format_seconds(ours, max(peers)) for ours, *peers in races)
        rows.append([name, f"{RACES[name]['score']:,}", ours_cell])
        our_times, *peers_times = zip(*races, strict=True)
        ratios.append([])
        for peer_times in peers_times:
            pairs = list(zip(our_times, peer_times, strict=True))
            ratios[-1].append(find_ratio(pairs))
            peer_cell = "; ".join(format_seconds(peer, ours) for ours, peer in pairs)
            rows[-1] += [peer_cell, format_ratio(ratios[-1][-1])]
    rows.append(["Geometric mean", "", ""])
    for column in zip(*ratios, strict=True):
        mean = geometric_mean(column) if all(map(math.isfinite, column)) else math.nan
        rows[-1] += ["", format_ratio(mean)]
    sides = list_peers(next(iter(times)))
    titles = [title for side in sides for title in (f"{side}, s", "Over ours")]
    return format_table(["Task", "Score", "Ours, s", *titles], rows)


def format_ratio(ratio: float) -> str:
    bounds = {PATIENCE: f"{PATIENCE} or more", 1 / PATIENCE: f"{1 / PATIENCE} or less"}
    return "none" if math.isnan(ratio) else bounds.get(round(ratio, 9), f"{ratio:.2f}")


def main(
    tables: tuple[Table, ...] = ("equal-settings", "time-to-score"),
    tasks: tuple[str, ...] = (),
    device: str = "cpu",
    pairs: int = 3,
    max_seconds: float = 1800,
    seeds: tuple[int, ...] = (1, 2, 3),
) -> int:
    """Print tables of steps a second at equal settings, and of seconds to a score at the defaults.

    Args:
        tables: which tables to make; atari is Breakout's time to a score
        tasks: only these tasks of benchmark/speed.toml, such as CartPole
        device: the torch device for both sides
        pairs: how many times the sides take turns at equal settings
        max_seconds: when to give up on a score that neither side has reached
        seeds: those of the races to a score
    """
    chosen = {
        table: [name for name in tasks or TABLES[table] if name in TABLES[table]]
        for table in tables
    }
    if unknown := set(tasks).difference(*chosen.values()):
        raise BenchmarkError(
            f"{min(unknown)} is in none of the chosen --tables: see benchmark/speed.toml"
        )
    if pairs < 3 or not max_seconds > 0:
        raise BenchmarkError(
            "--pairs must be 3 or more, for a median to mean something, and --max-seconds above 0"
        )
    if not seeds or not are_seeds(list(seeds)):
        raise BenchmarkError("--seeds must be different whole numbers, from 0 to 2**32 - 1")
    workloads = chosen.pop("equal-settings", [])
    races = [names for names in chosen.values() if names]
    if races and sys.platform == "darwin":
        raise BenchmarkError("macOS cannot hold a process to one core: use --tables equal-settings")
    print("; ".join(describe_machine().values()))
    for name in workloads:
        print("\n" + tabulate_speeds(name, device, pairs), flush=True)
    for names in races:
        times = {name: [race(name, seed, device, max_seconds) for seed in seeds] for name in names}
        print("\n" + tabulate_races(times), flush=True)
    return 0


if __name__ == "__main__":
    run_command(main)

"""Check that the scripts still learn what the stored results were made with.

python -m benchmark.probes            # replays each probe
python -m benchmark.probes --record   # records those that differ, which makes their results stale
"""

import importlib
import json
import shlex
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from benchmark import run_command
from benchmark.suites import SUITES, Task, digest, list_suites, read_suite

PROBES = Path(__file__).with_name("probes")
TOLERANCE = 0.01  # of the distance that the weights moved
SAMPLE = 40  # numbers kept of each parameter
# Many steps through ReLUs would blow one CPU's rounding up past the tolerance on another.
FEW_STEPS = {"update_epochs": 2, "num_minibatches": 2}
# Random play loses lives in the first game. In the second it wins rewards over 1, and plays twice.
GAMES: list[dict] = [
    {"env_id": "BreakoutNoFrameskip-v4", "frames": 250, "num_envs": 2, "num_steps": 32},
    {"env_id": "ALE/SpaceInvaders-v5", "frames": 440, "num_envs": 1, "num_steps": 72},
]


def find_probe(task: Task) -> Path:
    return PROBES / f"{task.script}-{digest(shlex.join(shlex.split(task.flags)))}.json"


def read_probe(task: Task) -> dict:
    """Empty for a script or flags that no suite of ours uses."""
    path = find_probe(task)
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def digest_probe(probe: dict) -> str:
    return digest(json.dumps([probe["settings"], probe["runs"]], sort_keys=True), length=12)


def list_stored_tasks() -> list[Task]:
    return [task for suite in list_suites(SUITES) for task in read_suite(SUITES, suite)]


def plan_runs(tasks: list[Task]) -> list[dict]:
    """The settings of tiny runs that stand for these tasks, which share a script and flags."""
    if tasks[0].script == "ppo_atari":
        return [plan_game(**game) for game in GAMES]
    walk: dict = {
        "env_id": "benchmark.probe_tasks:Walk-v0",
        "num_envs": 4,
        "num_steps": 32,
        "total_timesteps": 512,
    }
    continuous = tasks[0].script == "ppo_continuous_beta"
    kinds = sorted({has_pictures(task.env_id) for task in tasks})
    runs = [walk | {"env_kwargs": {"continuous": continuous, "pictures": kind}} for kind in kinds]
    return [run | FEW_STEPS if run["env_kwargs"]["pictures"] else run for run in runs]


def plan_game(env_id: str, frames: int, num_envs: int, num_steps: int) -> dict:
    return FEW_STEPS | {
        "env_id": env_id,
        "env_kwargs": {"max_num_frames_per_episode": frames},
        "num_envs": num_envs,
        "num_steps": num_steps,
        "total_timesteps": 3 * num_envs * num_steps,
        "seed": 2,  # with which each game of SpaceInvaders scores
        "clip_coef": 0.01,  # so few steps would never reach the usual clip
        "precision": "float32",
        "env_backend": "serial",
    }


def has_pictures(env_id: str) -> bool:
    with closing(gym.make(env_id)) as env:
        return len(env.observation_space.shape or ()) > 2


def read_settings(script: ModuleType, flags: str) -> dict[str, Any]:
    """What the flags and the defaults come to, less those that a suite sets itself."""
    args = script.parse_args(shlex.split(flags))
    names = {option.name for option in (*fields(script.TaskArgs), *fields(script.PPOArgs))}
    names -= {"env_id", "exp_name", "seed", "total_timesteps"}
    return json.loads(json.dumps({name: getattr(args, name) for name in sorted(names)}))


def learn_tiny(script: ModuleType, flags: str, sizes: dict) -> tuple[np.ndarray, list[float]]:
    """Evenly spaced weights at the end of a run, and its episodes' returns."""
    args = replace(script.parse_args(shlex.split(flags)), **sizes, cuda=False, num_threads=1)
    iterations = list(script.learn(script.resolve_args(args)))
    parameters = [part.detach().flatten() for part in iterations[-1].agent.parameters()]
    weights = np.concatenate([part[:: len(part) // SAMPLE + 1] for part in parameters])
    return weights.astype(float), [
        episode[1] for iteration in iterations for episode in iteration.episodes
    ]


def record_probe(tasks: list[Task]) -> dict:
    script, flags, runs = importlib.import_module(tasks[0].script), tasks[0].flags, []
    for sizes in plan_runs(tasks):
        weights, returns = learn_tiny(script, flags, sizes)
        start, _ = learn_tiny(script, flags, sizes | {"learning_rate": 0})
        moved = float(np.linalg.norm(weights - start))
        sample = weights.round(8).tolist()
        runs.append({"sizes": sizes, "moved": moved, "returns": returns, "weights": sample})
    return {
        "script": tasks[0].script,
        "flags": flags,
        "settings": read_settings(script, flags),
        "runs": runs,
    }


def find_difference(script: ModuleType, probe: dict) -> str:
    """How the script departs from the probe, if it does. A new flag is judged by its effect."""
    for name, value in read_settings(script, probe["flags"]).items():
        if probe["settings"].get(name, value) != value:
            return f"{name} is {value}, and was {probe['settings'][name]}"
    for run in probe["runs"]:
        weights, returns = learn_tiny(script, probe["flags"], run["sizes"])
        if len(weights) != len(run["weights"]):
            return "the network has another shape"
        share = np.linalg.norm(weights - run["weights"]) / run["moved"]
        if not share < TOLERANCE:
            return f"the weights are off by {share:.0%} of the distance that they moved"
        if len(returns) != len(run["returns"]) or not np.allclose(
            returns, run["returns"], atol=0.01
        ):
            return "the logged returns differ"
    return ""


def replay(task: Task) -> str:
    probe = read_probe(task)
    return (
        find_difference(importlib.import_module(task.script), probe) if probe else "it has no probe"
    )


def main(record: bool = False) -> int:
    """Replay the probe of each script and set of flags in benchmark/suites.toml.

    Args:
        record: record again the probes that differ, which makes their stored results stale
    """
    groups: dict[Path, list[Task]] = {}
    for task in list_stored_tasks():
        groups.setdefault(find_probe(task), []).append(task)
    failures = 0
    for path, tasks in groups.items():
        difference = replay(tasks[0])
        print(
            f"{tasks[0].script} {' '.join(tasks[0].flags.split())}".strip() + ":",
            difference or "as recorded",
        )
        if difference and record:
            path.write_text(json.dumps(record_probe(tasks)) + "\n", encoding="utf-8")
            print(f"  Recorded in {path}")
        failures += bool(difference) and not record
    return int(failures > 0)


if __name__ == "__main__":
    run_command(main)

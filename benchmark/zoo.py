"""Stable-Baselines3's PPO, with the settings that its authors tuned for the task.

python -m benchmark.zoo --env-id Acrobot-v1 --run-dir runs/zoo
"""

import tomllib
from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize
from torch import nn

from benchmark import BenchmarkError, run_command
from benchmark.peer import EpisodeLog

TUNED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def make_model(env_id: str, seed: int, device: str) -> PPO:
    if env_id not in TUNED:
        raise BenchmarkError(f"benchmark/zoo.toml has no {env_id}, only {', '.join(TUNED)}")
    tuned = TUNED[env_id]
    settings = dict(tuned["ppo"])
    for name in tuned.get("annealed", []):
        settings[name] = LinearSchedule(settings[name], end=0, end_fraction=1)
    seed *= 1000  # it seeds its environments seed + i
    if tuned.get("atari"):
        games = VecFrameStack(make_atari_env(f"ale_py:{env_id}", tuned["envs"], seed), 4)
        return PPO("CnnPolicy", games, **settings, seed=seed, device=device)
    envs: VecEnv = make_vec_env(env_id, tuned["envs"], seed)
    if tuned.get("normalize"):
        envs = VecNormalize(envs, gamma=settings["gamma"])
    policy = tuned.get("policy", {}) | {
        "activation_fn": getattr(nn, tuned.get("activation", "Tanh"))
    }
    return PPO("MlpPolicy", envs, **settings, policy_kwargs=policy, seed=seed, device=device)


def main(env_id: str, run_dir: Path, seed: int = 1, device: str = "auto") -> int:
    """Train for as many steps as the zoo does, and write episodes.csv.

    Args:
        env_id: a task of benchmark/zoo.toml
        run_dir: a new folder
        seed: of the run
        device: a torch device
    """
    make_model(env_id, seed, device).learn(TUNED[env_id]["steps"], EpisodeLog(run_dir))
    return 0


if __name__ == "__main__":
    run_command(main)

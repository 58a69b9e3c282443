"""Stable-Baselines3's PPO, with the settings of one of our scripts or at its own defaults.

python -m benchmark.peer ppo_discrete --env-id Acrobot-v1 --run-dir runs/sb3
python -m benchmark.peer defaults --env-id Acrobot-v1 --total-timesteps 1e5 --run-dir runs/defaults
"""

import importlib
import re
import sys
from datetime import datetime
from math import ceil, inf
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import torch
import tyro
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecFrameStack,
    VecNormalize,
)

from benchmark import SCRIPTS, BenchmarkError
from benchmark.results import note_origin

# A flag in neither of these is refused, so that one added to a script cannot be ignored here.
HONOURED = {
    *(
        "env_id",
        "env_kwargs",
        "exp_name",
        "seed",
        "hidden_sizes",
        "norm_obs",
        "norm_reward",
        "total_timesteps",
    ),
    *(
        "learning_rate",
        "anneal_lr",
        "num_envs",
        "num_steps",
        "num_minibatches",
        "update_epochs",
        "gamma",
    ),
    *("gae_lambda", "norm_adv", "clip_coef", "ent_coef", "vf_coef", "max_grad_norm", "target_kl"),
    *("cuda", "device", "num_threads", "torch_deterministic", "run_dir", "stop_at"),
}
HONOURED_VALUES: dict[str, tuple[Any, ...]] = {
    "env_backend": ("auto", "serial", "workers"),
    "precision": ("auto", "float32"),
    "value_learning_rate": (None,),
    **dict.fromkeys(("clip_vloss", "shared_trunk", "compile", "capture_video", "track"), (False,)),
}


def check_flags(args: Any, words: list[str]) -> None:
    """A flag is asked for if it is typed, even at the script's default."""
    typed = {
        word[2:].partition("=")[0].replace("-", "_") for word in words if word.startswith("--")
    }
    for name, value in vars(args).items():
        if (
            typed & {name, f"no_{name}"}
            and name not in HONOURED
            and value not in HONOURED_VALUES.get(name, ())
        ):
            flag = "--no-" if value is False else "--"
            flag += name.replace("_", "-") + ("" if isinstance(value, bool) else f" {value}")
            raise BenchmarkError(f"Stable-Baselines3's PPO cannot honour {flag} here: leave it out")


def make_peer_envs(script: ModuleType, args: Any) -> VecEnv:
    # It seeds its environments seed + i, so seeds are spread out to keep its runs independent.
    settings = {"n_envs": args.num_envs, "seed": 1000 * args.seed, "env_kwargs": args.env_kwargs}
    settings["vec_env_cls"] = SubprocVecEnv if args.env_backend == "workers" else DummyVecEnv
    if script.SCRIPT == "ppo_atari":
        env_id = args.env_id if ":" in args.env_id else f"ale_py:{args.env_id}"
        # As in ours: the wrappers do the skipping.
        settings["env_kwargs"] = args.env_kwargs | {"frameskip": 1}
        return VecFrameStack(make_atari_env(env_id, **settings), 4)
    envs = make_vec_env(args.env_id, **settings)
    if envs.observation_space.dtype == "uint8" and len(envs.observation_space.shape or ()) == 3:
        envs.close()  # the script would convolve them, and this would flatten them
        raise BenchmarkError("Stable-Baselines3's PPO cannot honour --conv on images here")
    if args.norm_obs or args.norm_reward:
        return VecNormalize(
            envs, norm_obs=args.norm_obs, norm_reward=args.norm_reward, gamma=args.gamma
        )
    return envs


def make_peer(script: ModuleType, args: Any) -> PPO:
    """The same task, network, batch and epochs. For continuous actions its policy is a Gaussian."""
    if args.num_threads:
        torch.set_num_threads(args.num_threads)
    atari = script.SCRIPT == "ppo_atari"
    model = PPO(
        "CnnPolicy" if atari else "MlpPolicy",
        make_peer_envs(script, args),
        learning_rate=lambda remaining: (
            args.learning_rate * (max(remaining, 0) if args.anneal_lr else 1)
        ),
        n_steps=args.num_steps,
        batch_size=args.batch_size // args.num_minibatches,
        n_epochs=args.update_epochs,
        gamma=args.gamma,
        gae_lambda=args.gae_lambda,
        clip_range=args.clip_coef,
        # Its value clip lacks the max with the unclipped loss, and stalls the critic.
        # Off is its default, and faster.
        clip_range_vf=None,
        normalize_advantage=args.norm_adv,
        ent_coef=args.ent_coef,
        vf_coef=0.5 * args.vf_coef,  # our value loss holds a factor of 0.5, and its does not
        max_grad_norm=args.max_grad_norm,
        target_kl=args.target_kl and args.target_kl / 1.5,  # it stops at 1.5 times what it is given
        policy_kwargs={} if atari else {"net_arch": list(args.hidden_sizes)},
        seed=1000 * args.seed,
        device=args.device or ("auto" if args.cuda else "cpu"),
    )
    torch.backends.cudnn.deterministic = args.torch_deterministic  # its seeding sets both
    torch.backends.cudnn.benchmark = not args.torch_deterministic
    return model


class EpisodeLog(BaseCallback):
    """Appends to an episodes.csv after each rollout, and ends the run at a step."""

    def __init__(self, folder: Path, stop_at: float = inf) -> None:
        super().__init__()
        self.path, self.stop_at = folder / "episodes.csv", stop_at
        self.rows = ["global_step,episodic_return,episodic_length\n"]
        if self.path.exists():
            raise BenchmarkError(f"{folder} already holds a run: choose another --run-dir")

    def _on_step(self) -> bool:  # Stable-Baselines3's documented hook, despite its underscore
        for info in self.locals["infos"]:
            if episode := info.get("episode"):
                self.rows.append(f"{self.num_timesteps},{episode['r']},{episode['l']}\n")
        return self.num_timesteps < self.stop_at

    def on_rollout_end(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as table:
            table.writelines(self.rows)
        self.rows.clear()

    on_training_end = on_rollout_end  # a run that is stopped ends in mid-rollout


def train_like(script: ModuleType, words: list[str]) -> None:
    args = script.parse_args(words)
    check_flags(args, words)
    try:
        script.resolve_args(args)  # refuses the values that the script would
        model = make_peer(script, args)
    except (
        script.RunError,
        gym.error.Error,
        ImportError,
        TypeError,
        ValueError,
        AssertionError,
    ) as error:
        raise BenchmarkError(
            f"Stable-Baselines3's PPO cannot run {args.env_id}: {error}"
        ) from error
    name = f"{args.env_id}__{args.exp_name}__{args.seed}__sb3__{datetime.now():%Y%m%d-%H%M%S-%f}"
    folder = Path(args.run_dir or Path("runs", re.sub(r"[^\w.-]", "_", name))).expanduser()
    stop_at = ceil(args.stop_at / args.batch_size) * args.batch_size if args.stop_at else inf
    model.learn(
        args.total_timesteps // args.batch_size * args.batch_size, EpisodeLog(folder, stop_at)
    )
    backend = "workers" if args.env_backend == "workers" else "serial"
    note_origin(folder, {"device": str(model.device), "precision": "float32", "backend": backend})
    print(
        f"Stable-Baselines3 with {script.SCRIPT}'s settings: "
        f"{model.num_timesteps} steps, in {folder}"
    )


def train_at_defaults(
    env_id: str, run_dir: Path, total_timesteps: float = 1e9, seed: int = 1, device: str = "auto"
) -> None:
    """Imports none of our scripts, so that its start-up time is its own."""
    PPO("MlpPolicy", env_id, seed=seed, device=device).learn(
        int(total_timesteps), EpisodeLog(run_dir)
    )


def main(words: list[str]) -> None:
    name = words[0].removesuffix(".py") if words else ""
    try:
        if name == "defaults":
            tyro.cli(train_at_defaults, args=words[1:])
        elif name in SCRIPTS:
            train_like(importlib.import_module(name), words[1:])
        else:
            sys.exit(
                f"error: name one of {', '.join(SCRIPTS)} or defaults first, and then its flags"
            )
    except (BenchmarkError, OSError, gym.error.Error) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(
            "Stopped. Stable-Baselines3 keeps no checkpoint here, so the same command starts again."
        )


if __name__ == "__main__":
    main(sys.argv[1:])

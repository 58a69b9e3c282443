"""PPO for Atari games, from pixels: python ppo_atari.py --env-id BreakoutNoFrameskip-v4

Equation numbers are those of Schulman et al. 2017, arxiv.org/abs/1707.06347. [practice] marks what the paper lacks.
The network and the handling of games are from Mnih et al. 2015, doi.org/10.1038/nature14236.
Shapes: T steps, N environments, B samples.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ale_py
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common import atari_wrappers
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution

gym.register_envs(ale_py)
_FRAME_SKIP = 4  # emulator frames in one agent step


@dataclass
class TaskArgs:
    """What is learnt, and by which network. Fixed for the life of a run."""

    env_id: str = "BreakoutNoFrameskip-v4"  # an id like this or ALE/Breakout-v5, or module:Name-v0 for your own
    env_kwargs: dict[str, Any] = field(default_factory=dict)  # passed to the environment
    exp_name: str = "ppo_atari"  # a label in the run folder's name
    seed: int = 1  # a seed repeats exactly on a CPU


@dataclass
class PPOArgs:
    """How it is learnt."""

    total_timesteps: int = 10_000_000  # agent steps, rounded down to whole batches
    learning_rate: float = 2.5e-4  # Adam's step size
    anneal_lr: bool = True  # lower the rate linearly to zero
    num_envs: int = 8  # environments stepped side by side (N)
    num_steps: int = 128  # steps of each environment in a batch (T)
    num_minibatches: int = 4  # gradient steps in an epoch
    update_epochs: int = 4  # passes over each batch
    gamma: float = 0.99  # discount
    gae_lambda: float = 0.95  # 0 trusts the critic, 1 trusts the rewards
    norm_adv: bool = True  # standardise advantages in each minibatch
    clip_coef: float = 0.1  # how far the probability ratio may leave 1 (epsilon)
    clip_vloss: bool = True  # clip the value's change by the same amount
    ent_coef: float = 0.01  # weight of the entropy bonus
    vf_coef: float = 0.5  # weight of the value loss
    max_grad_norm: float = 0.5  # longer gradients are scaled down to this
    target_kl: float | None = None  # end an update once a minibatch's KL is above this


@dataclass(kw_only=True)
class Args(PPOArgs, TaskArgs):
    @property
    def batch_size(self) -> int:
        return self.num_envs * self.num_steps


class KeepScore(gym.Wrapper):
    """Holds each game's raw score until asked. An info dict would lose games that end during a reset."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.score = 0.0
        self.games: list[tuple[float, int]] = []

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        reward = np.asarray(reward).item()
        self.score += reward
        if terminated or truncated:
            self.games.append((self.score, int(np.ceil(info["episode_frame_number"] / _FRAME_SKIP))))
            self.score = 0.0
        return obs, reward, terminated, truncated, info

    def pop_games(self) -> list[tuple[float, int]]:
        games, self.games = self.games, []
        return games


def make_env(args: Args, render_mode: str | None = None) -> gym.Env:
    """[practice] One game under the standard protocol, which scores from other papers assume."""
    settings: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    settings["frameskip"] = 1  # ALE/Name-v5 and Name-v4 would otherwise skip frames beneath MaxAndSkipEnv
    env = gym.make(args.env_id, **args.env_kwargs | settings)
    buttons = env.get_wrapper_attr("get_action_meanings")()
    env = KeepScore(env)  # innermost, where rewards are raw and only a whole game ends
    if buttons[0] == "NOOP":
        env = atari_wrappers.NoopResetEnv(env, noop_max=30)  # so that games do not all start alike
    env = atari_wrappers.MaxAndSkipEnv(env, skip=_FRAME_SKIP)  # the max catches sprites that flicker
    env = atari_wrappers.WarpFrame(env, 84, 84)
    env = atari_wrappers.EpisodicLifeEnv(env)  # a lost life ends the return, and not the game
    if buttons[1:2] == ["FIRE"]:
        env = atari_wrappers.FireResetEnv(env)
    env = atari_wrappers.ClipRewardEnv(env)  # so that one learning rate suits every game
    env = gym.wrappers.ReshapeObservation(env, (84, 84))
    env = gym.wrappers.FrameStackObservation(env, 4)  # one frame shows no motion
    # Your wrappers go here. The logged score is counted above, so it stays raw.
    return env


def make_env_seeds(seed: int, step: int, count: int) -> list[Any]:
    """Independent seeds. With seed + i, the runs of seeds 1 and 2 would share all but one environment."""
    return (np.random.SeedSequence(seed, spawn_key=[step]).generate_state(count) >> 1).tolist()


def orthogonal(layer: Any, gain: float = 2**0.5, bias: float = 0.0) -> nn.Module:
    """[practice] Orthogonal weights keep the signal's size; a small gain starts the policy out even."""
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.constant_(layer.bias, bias)
    return layer


class Agent(nn.Module):
    """A categorical policy and a value function, as two heads on the Nature CNN."""

    precision = torch.float32  # of the trunk; --precision sets it

    def __init__(self, observation_space: Any, action_space: Any, args: Args) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        convolutions = nn.Sequential(
            orthogonal(nn.Conv2d(observation_space.shape[0], 32, kernel_size=8, stride=4)),
            nn.ReLU(inplace=True),
            orthogonal(nn.Conv2d(32, 64, kernel_size=4, stride=2)),
            nn.ReLU(inplace=True),
            orthogonal(nn.Conv2d(64, 64, kernel_size=3, stride=1)),
            nn.ReLU(inplace=True),
            nn.Flatten(),
        )
        size = convolutions(torch.zeros(1, *observation_space.shape)).shape[1]  # 64 * 7 * 7
        self.trunk = nn.Sequential(*convolutions, orthogonal(nn.Linear(size, 512)), nn.ReLU(inplace=True))
        self.trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.actor = orthogonal(nn.Linear(512, int(action_space.n)), 0.01)
        self.critic = orthogonal(nn.Linear(512, 1), 1.0)

    def preprocess(self, obs: np.ndarray) -> Tensor:
        """Frames [N, 4, 84, 84] cross to the device as bytes, and become [N, 84, 84, 4], which convolves faster."""
        return torch.stack(torch.as_tensor(obs, device=next(self.parameters()).device).unbind(1), -1)

    def policy_and_value(self, obs: Tensor) -> tuple[Distribution, Tensor]:
        """The only policy there is: the rollout, the update and evaluation all call it."""
        images = obs.permute(0, 3, 1, 2).to(self.precision, copy=True).div_(255)
        with torch.autocast(obs.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16):
            features = self.trunk(images).float()
        logits = self.actor(features)
        policy = Categorical(logits=logits, validate_args=False)
        return policy, self.critic(features).squeeze(-1)  # [B]


def _act(agent: Agent, obs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sampled actions, their log-probabilities and the values, each [N]."""
    with torch.no_grad():
        policy, values = agent.policy_and_value(obs)
        actions = policy.sample()
        return actions, policy.log_prob(actions), values


class Batch(NamedTuple):
    """What the update learns from: a row for each sample, as the policy that collected it saw it."""

    observations: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor


def compute_gae(
    rewards: Any, values: Any, next_values: Any, terminated: Any, truncated: Any, gamma: float, gae_lambda: float
) -> np.ndarray:
    """Generalised advantage estimates. Every array is [T, N]; row t is one whole transition.

    delta_t = r_t + gamma V(s_t+1) - V(s_t)      (12)
    A_t = delta_t + gamma lambda A_t+1           (11)

    Nothing follows a terminal state, so its value is 0. A time limit only stops us watching,
    so there the value stands in for the rest. Both kinds of end cut the sum.
    """
    advantages = rewards + gamma * next_values * ~terminated - values
    decay = gamma * gae_lambda * ~(terminated | truncated)
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += decay[t] * advantages[t + 1]
    return advantages


def ppo_loss(log_probs: Tensor, entropies: Tensor, values: Tensor, old: Batch, args: PPOArgs) -> tuple[Tensor, dict]:
    """The loss to minimise, and figures to log. Every tensor that it reads is [B].

    L_clip = mean(min(r A, clip(r, 1 - eps, 1 + eps) A)),  r = pi(a|s) / pi_old(a|s)     (7)
    loss = -(L_clip - c1 L_value + c2 entropy)                                           (9)
    """
    advantages = old.advantages
    if args.norm_adv:  # [practice]
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    log_ratio = log_probs - old.log_probs
    ratio = log_ratio.exp()
    clipped_ratio = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)
    policy_loss = -torch.min(ratio * advantages, clipped_ratio * advantages).mean()

    errors = (values - old.returns).square()
    if args.clip_vloss:  # [practice] No credit for moving a value further than clip_coef.
        clipped_values = values.clamp(old.values - args.clip_coef, old.values + args.clip_coef)
        errors = torch.max(errors, (clipped_values - old.returns).square())
    value_loss = 0.5 * errors.mean()

    entropy = entropies.mean()
    loss = policy_loss + args.vf_coef * value_loss
    if args.ent_coef:  # a weight of 0 needs no gradient
        loss = loss - args.ent_coef * entropy
    return loss, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "old_approx_kl": -log_ratio.mean(),
        "approx_kl": (log_ratio.expm1() - log_ratio).mean(),  # (r - 1) - log r is never negative
        "clipfrac": (ratio != clipped_ratio).float().mean(),
    }


def make_optimizer(agent: Agent, args: Args) -> torch.optim.Optimizer:
    return torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5, fused=True)


def gradient_step(agent: Agent, optimizer: torch.optim.Optimizer, minibatch: Batch, args: Args) -> dict[str, Tensor]:
    policy, values = agent.policy_and_value(minibatch.observations)
    loss, figures = ppo_loss(policy.log_prob(minibatch.actions), policy.entropy(), values, minibatch, args)
    loss.backward()
    figures["grad_norm"] = nn.utils.clip_grad_norm_(agent.parameters(), args.max_grad_norm)  # [practice]
    optimizer.step()
    optimizer.zero_grad()
    return {name: torch.as_tensor(figure).detach() for name, figure in figures.items()}


def _set_up(args: Args, device: Any, make: Any = None, vector_env: Any = gym.vector.SyncVectorEnv) -> tuple:
    """The environments, the agent and its optimizer. Every run and every evaluation builds them here."""
    torch.manual_seed(args.seed)
    # Same-step autoreset: the default mode would add an invented step after each episode.
    env_fns = [lambda: (make or make_env)(args)] * args.num_envs
    envs = vector_env(env_fns, copy=False, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    agent = Agent(envs.single_observation_space, envs.single_action_space, args).to(device)
    return envs, agent, make_optimizer(agent, args)


class Iteration(NamedTuple):
    """What learn yields after each update."""

    global_step: int
    episodes: list[tuple[int, float, int]]  # the step, raw return and length of each that ended
    losses: dict[str, float]  # means over the update
    agent: Agent
    optimizer: torch.optim.Optimizer
    batch: Batch


def learn(
    args: Args, *, parts: tuple = (), global_step: int = 0, act: Any = None, update: Any = None
) -> Iterator[Iteration]:
    """Algorithm 1. The keywords let a caller resume from what _set_up made, and pass the same functions compiled."""
    envs, agent, optimizer = parts or _set_up(args, "cuda" if torch.cuda.is_available() else "cpu")
    act, update = act or _act, update or gradient_step
    N, device = args.num_envs, next(agent.parameters()).device

    def to_rows(array: Any) -> Tensor:  # [T, N, ...] to [B, ...]
        return torch.as_tensor(array, device=device).flatten(0, 1)

    raw_obs, info = envs.reset(seed=make_env_seeds(args.seed, global_step, N))
    obs = agent.preprocess(raw_obs)
    while global_step + args.batch_size <= args.total_timesteps:
        progress = global_step / (args.total_timesteps // args.batch_size * args.batch_size)
        for group, start in zip(optimizer.param_groups, make_optimizer(agent, args).param_groups, strict=True):
            group["lr"] = start["lr"] * (1 - progress if args.anneal_lr else 1)  # a new optimizer has the full rates

        # 1. Collect T steps from each of the N games. Row t is one whole transition.
        T, episodes = args.num_steps, []
        observations, actions = obs.new_empty((T, *obs.shape)), np.zeros((T, N), np.int64)
        log_probs, values, final_values, rewards = np.zeros((4, T, N), np.float32)
        terminated, truncated = np.zeros((2, T, N), bool)
        for t in range(T):
            observations[t] = obs
            actions[t], log_probs[t], values[t] = (column.cpu().numpy() for column in act(agent, obs))
            raw_obs, rewards[t], terminated[t], truncated[t], info = envs.step(actions[t])
            obs = agent.preprocess(raw_obs)
            for i in truncated[t].nonzero()[0]:  # obs[i] already belongs to the next game
                with torch.no_grad():
                    final_values[t, i] = agent.policy_and_value(agent.preprocess(info["final_obs"][i][None]))[1].item()
            if (terminated[t] | truncated[t]).any():  # a life has ended, and perhaps a game
                for i, games in enumerate(envs.call("pop_games")):
                    episodes += [(global_step + i + 1, score, length) for score, length in games]
            global_step += N

        # 2. Estimate advantages. A row's successor is the next row, unless a time limit came between.
        with torch.no_grad():
            last_values = agent.policy_and_value(obs)[1].cpu().numpy()
        next_values = np.where(truncated, final_values, np.vstack([values[1:], last_values]))
        advantages = compute_gae(rewards, values, next_values, terminated, truncated, args.gamma, args.gae_lambda)
        batch = Batch(*map(to_rows, (observations, actions, log_probs, values, advantages, advantages + values)))

        # 3. Update. Each epoch shuffles the batch and deals it out in minibatches.
        shuffles = [torch.randperm(len(batch.returns)).to(device) for _ in range(args.update_epochs)]
        history = []
        for rows in (rows for shuffle in shuffles for rows in shuffle.tensor_split(args.num_minibatches)):
            history.append(update(agent, optimizer, Batch(*(column.index_select(0, rows) for column in batch)), args))
            if args.target_kl is not None and history[-1]["approx_kl"] > args.target_kl:  # [practice]
                break
        losses = {name: np.mean([figures[name].item() for figures in history]).item() for name in history[0]}
        yield Iteration(global_step, episodes, losses, agent, optimizer, batch)
    envs.close()


# That is all of PPO. Cut here, the file still learns: for iteration in learn(Args()): print(iteration.episodes)
# The rest is what a run needs in real life, in sections that can be skipped: 1. Keeping a run, 2. Evaluating,
# 3. Going faster, 4. Refusing bad input, 5. The command line, 6. Names kept for older programs.

# /// script
# requires-python = ">=3.11"
# dependencies = ["ale-py>=0.12.1", "filelock>=3.12", "gymnasium[atari]>=1.4", "numpy>=2.0", "psutil>=5.9", "tyro>=1.0",
#     "opencv-python-headless>=4.10", "stable-baselines3>=2.9", "tensorboard>=2.20", "torch>=2.11", "tqdm>=4.66"]
# ///

_ABOVE = dict(globals()) if "__file__" in globals() and "_Args" not in globals() else {}  # not in a cell or a reload

import ast
import atexit
import csv
import ctypes
import json
import multiprocessing
import os
import platform
import random
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import copy, deepcopy
from dataclasses import fields, make_dataclass, replace
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from io import BytesIO
from itertools import groupby, islice, takewhile
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from types import FunctionType
from typing import Literal

import filelock
import psutil
import tyro
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from torch.optim.adam import adam
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

__all__ = ["Args", "make_env", "Agent", "compute_gae", "ppo_loss", "make_optimizer", "gradient_step", "Batch"]
__all__ += ["Iteration", "learn", "train", "Summary", "evaluate", "load_agent", "RunError"]

# ---- 1. Keeping a run ----

SCRIPT = "ppo_atari"
FORMAT_VERSION = 2
EPISODES_HEADER = "global_step,episodic_return,episodic_length\n"
PROGRESS = ("run_id", "global_step", "num_episodes", "recent_returns", "best", "losses")
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_HIDE_BAR = False if "ipykernel" in sys.modules else None  # tqdm takes None as: unless on a terminal


@dataclass
class RunArgs:
    """Where it runs, and what is kept."""

    cuda: bool = True  # use a GPU when there is one
    device: str | None = None  # a torch device (mps, cuda:1), in place of --cuda's choice
    num_threads: int | None = None  # torch's CPU threads; None lets torch choose
    precision: Literal["auto", "float32", "bfloat16"] = "auto"  # of the trunk; auto is bfloat16 where native
    env_backend: Literal["auto", "serial", "workers", "native"] = "auto"  # auto is workers from 4 cores up
    torch_deterministic: bool = True  # use only cuDNN's repeatable kernels
    compile: bool = False  # compile the update: slower to start, faster to run
    plain: bool = field(default=False, kw_only=True)  # no speed tricks, so that print and breakpoints work anywhere
    run_dir: Path | None = None  # None is runs/{env_id}__{exp_name}__{seed}__{time}
    checkpoint_every: int = 100_000  # agent steps between checkpoints
    stop_at: int | None = None  # save and stop at this step, keeping the whole schedule
    resume: Path | None = None  # carry on the run in this folder, with its settings
    init_from: Path | None = field(default=None, kw_only=True)  # start a new run from this checkpoint's agent
    capture_video: bool = False  # film an episode at each checkpoint, or each one evaluated
    track: bool = False  # log to Weights & Biases too
    wandb_project_name: str = "ppo"  # the project that --track logs to
    wandb_entity: str | None = None  # the team that --track logs to


@dataclass
class EvalArgs:
    """Play a saved agent instead of training."""

    evaluate: Path | None = None  # the checkpoint to play, or a run's folder for its latest
    eval_episodes: int = 10  # whole episodes to play
    eval_max_steps: int = 27_000  # cut an episode off after this many agent steps
    deterministic: bool = False  # take the likeliest action, not a sample
    render: bool = False  # watch in a window


@dataclass(kw_only=True)
class _Args(EvalArgs, RunArgs, Args):
    typed_flags: tuple[str, ...] = ()  # these override a checkpoint even at their default

    @property
    def minibatch_size(self) -> int:
        return self.batch_size // self.num_minibatches

    @property
    def num_iterations(self) -> int:
        return self.total_timesteps // self.batch_size


_Args.__name__ = _Args.__qualname__ = "Args"
_AlgorithmArgs, Args = Args, _Args  # type: ignore[misc, assignment]  # from here on, Args takes every flag


@dataclass
class Summary:
    """What train returns. After a resume, the episodes are those of the whole run."""

    global_step: int
    episodic_returns: list[float]
    episodic_lengths: list[int]
    losses: dict[str, float]  # means over the last update
    run_dir: Path


def train(args: _Args) -> Summary:
    """Check the arguments, then learn in a run folder that gets logs and checkpoints."""
    args = resolve_args(args)
    device, rng = set_up_torch(args), seed_everything(args.seed)
    check_memory(args, 0, device)  # before any environment is built
    with _explain_env(args), ExitStack() as stack:
        envs, agent, optimizer = parts = _set_up(args, device, _make_checked_env, partial(_vectorize, args))
        stack.callback(envs.close)
        check_memory(args, np.prod(agent.observation_space.shape) * (2 + 12 / args.num_minibatches), device)
        if args.init_from:
            restore_agent(args, load_checkpoint(args.init_from), agent)
        shortcuts = {} if args.plain else _speed_up(args, agent, device)
        run = stack.enter_context(open_run(args, agent, optimizer, rng))
        _say(describe_protocol(args, envs))
        envs.unwrapped.set_attr("guarded_step", run.global_step)
        iterations = learn(args, parts=parts, global_step=run.global_step, **shortcuts)
        while run.has_work and (iteration := next(iterations, None)):
            if iteration.agent is not agent or iteration.optimizer is not optimizer:
                raise RunError("an agent or optimizer made in learn could not resume: edit _set_up or make_optimizer")
            run.global_step, ends = iteration.global_step, envs.unwrapped.call("pop_infos")
            run.last_infos = {step + i: info for i, infos in enumerate(ends) for step, info in infos}
            values, returns = iteration.batch.values.numpy(force=True), iteration.batch.returns.numpy(force=True)
            log_iteration(run, iteration.episodes, iteration.losses, values, returns)
            save_if_due(run)
    return summarize(run)


@dataclass
class Run:
    """What logging and saving need to know about a run in progress."""

    args: _Args
    agent: Agent
    optimizer: Any
    rng: np.random.Generator
    folder: Path
    run_id: str = field(default_factory=lambda: os.urandom(16).hex())
    global_step: int = 0
    num_episodes: int = 0
    recent_returns: list[float] = field(default_factory=list)  # of the last 100 episodes
    best: tuple[int, float] = (0, 0.0)  # the size and the mean of the best such window
    losses: dict[str, float] = field(default_factory=dict)
    unsaved_best: dict[str, Any] | None = None
    stop_signal: int = 0
    saved_step: int = 0
    start_step: int = 0
    start_time: float = 0.0
    unsaved: dict[str, Any] | None = None  # the last completed iteration, until it is on disk
    settings: dict[str, Any] = field(default_factory=dict)  # as they were at the start: learn may change args
    last_infos: dict[int, dict] = field(default_factory=dict)  # by the step at which an episode ended
    tracker: Any = None
    ending: bool = False
    writer: SummaryWriter = field(init=False)
    bar: tqdm = field(init=False)

    @property
    def last_step(self) -> int:
        return self.args.total_timesteps - (self.args.total_timesteps - self.global_step) % self.args.batch_size

    @property
    def has_work(self) -> bool:
        return self.global_step < min(self.last_step, self.args.stop_at or self.last_step) and not self.stop_signal


@contextmanager
def open_run(args: _Args, agent: Agent, optimizer: Any, rng: np.random.Generator) -> Iterator[Run]:
    """Start or restore a run. Whatever ends it, its last completed iteration is saved."""
    name = re.sub(r"[^\w.-]", "_", f"{args.env_id}__{args.exp_name}__{args.seed}__{datetime.now():%Y%m%d-%H%M%S-%f}")
    folder = args.resume or args.run_dir or Path("runs", name)
    run = Run(args, agent, optimizer, rng, folder, settings=get_settings(args))
    check_rendering(args, agent)
    with _claim_folder(run), _open_logs(run), defer_signals(run):
        try:
            _announce(run)
            yield run
            if run.saved_step < run.global_step:
                save_run(run)
        finally:
            run.ending = True
            _write_unsaved(run)
            _say_how_it_ended(run)
        if run.stop_signal:
            raise KeyboardInterrupt if run.stop_signal == signal.SIGINT else SystemExit(128 + run.stop_signal)


@contextmanager
def _claim_folder(run: Run) -> Iterator[None]:
    with _writing(run), explain(filelock.Timeout, f"another process is training in {run.folder}"):
        run.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(run.folder / ".lock").acquire(timeout=0)
    with lock:
        if run.args.resume:
            restore_run(run)
        elif any(any(run.folder.glob(kept)) for kept in ("checkpoint.pt", "best.pt", "episodes.csv", "events.*")):
            raise RunError(f"{run.folder} already holds a run: --resume it, or choose another --run-dir")
        yield


@contextmanager
def _open_logs(run: Run) -> Iterator[None]:
    with ExitStack() as stack:
        if run.args.track:
            start_tracking(run)
            stack.push(lambda failure, *_: run.tracker.finish(exit_code=1 if failure else 0))
        with _writing(run):
            if not run.args.resume:
                write_checkpoint(run.folder / "checkpoint.pt", make_checkpoint(run))
            rewind_logs(run)
            run.writer = SummaryWriter(str(run.folder), purge_step=run.global_step + 1, max_queue=1000)
            stack.callback(_writing(run)(run.writer.close))
            settings = "".join(f"    {name}: {value!r}\n" for name, value in run.settings.items())
            run.writer.add_text("hyperparameters", settings, run.global_step + 1)
        yield


def _writing(run: Run) -> Any:
    return explain(OSError, f"cannot write to {run.folder}, where the last checkpoint is untouched")


def _say(text: str) -> None:
    with suppress(OSError):  # the terminal may have closed
        tqdm.write(text)
        sys.stdout.flush()


def _announce(run: Run) -> None:
    run.bar = tqdm(initial=run.global_step, total=run.last_step, unit="step", disable=_HIDE_BAR)
    run.start_step, run.saved_step, run.start_time = run.global_step, run.global_step, time.perf_counter()
    device = next(run.agent.parameters()).device
    _say(f"{run.args.env_id} on {device}: step {run.global_step} of {run.last_step}, in {run.folder}")
    for name, kept in run.settings.items():
        if not isinstance(value := getattr(run.args, name), Path) and repr(kept) != repr(value):
            _say(f"A checkpoint holds {name} only as {kept!r:.200}: pass it again to resume, evaluate or load")


def _say_how_it_ended(run: Run) -> None:
    run.bar.close()
    if run.recent_returns:
        _say(f"Mean return of the last {len(run.recent_returns)} episodes: {fmean(run.recent_returns):.2f}")
    if run.saved_step >= run.last_step:
        return _say(f"The run is finished at step {run.saved_step}. A larger --total-timesteps extends it.")
    command = f"train(Args(resume={str(run.folder)!r}))"
    if "__file__" in globals():  # a notebook's cell has none
        flags = [f"--resume={run.folder}", *([f"--device={run.args.device}"] if run.args.device else [])]
        command = (subprocess.list2cmdline if os.name == "nt" else shlex.join)([sys.executable, __file__, *flags])
    _say(f"Saved at step {run.saved_step}. To carry on:\n{command}")


@contextmanager
def defer_signals(run: Run) -> Iterator[None]:
    """The first signal lets the iteration finish, and a second abandons it. None interrupts the last save."""

    def stop(number: int, _frame: Any) -> None:
        if run.stop_signal and not run.ending:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
        run.stop_signal = number
        with suppress(OSError):
            os.write(2, b"\nSaving at the end of this iteration. Ctrl-C again saves the one before, and quits.\n")

    with ExitStack() as stack:
        for number in _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup keeps its effect
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield


def start_tracking(run: Run) -> Any:
    with explain(ImportError, "--track needs `pip install wandb`"):
        import wandb
    place: Any = {"project": run.args.wandb_project_name, "entity": run.args.wandb_entity, "dir": run.folder}
    with explain(wandb.Error, "--track cannot start"):
        run.tracker = wandb.init(**place, id=run.run_id, name=run.folder.name, config=run.settings, resume="allow")
    run.tracker.define_metric("*", step_metric="global_step")
    return run.tracker


def log_iteration(run: Run, episodes: list, losses: dict[str, float], values: np.ndarray, returns: np.ndarray) -> None:
    size = nn.utils.get_total_norm(parameter.detach() for parameter in run.agent.parameters()).item()
    for name, value in {"reward": [score for _, score, _ in episodes], **losses, "size of the weights": size}.items():
        check_finite(value, name, run.global_step)
    explained = 1 - np.var(returns - values) / np.var(returns) if np.var(returns) else np.nan
    run.losses = losses | {"explained_variance": float(explained)}
    scalars = {f"losses/{name}": loss for name, loss in run.losses.items()}
    scalars["charts/learning_rate"] = float(_as_optimizer(run.optimizer).param_groups[0]["lr"])
    scalars["charts/SPS"] = (run.global_step - run.start_step) / (time.perf_counter() - run.start_time)
    with _writing(run), open(run.folder / "episodes.csv", "a") as table:
        for step, score, length in episodes:
            table.write(f"{step},{float(score)},{length}\n")
            reported = {f"info/{name}": value for name, value in run.last_infos.get(step, {}).items()}
            log_scalars(run, {"charts/episodic_return": score, "charts/episodic_length": length} | reported, step)
        log_scalars(run, scalars, run.global_step)
        run.writer.flush()

    run.num_episodes += len(episodes)
    run.recent_returns = (run.recent_returns + [float(score) for _, score, _ in episodes])[-100:]
    window = (len(run.recent_returns), fmean(run.recent_returns or [0]))
    improved, run.best = window > run.best, max(window, run.best)  # a fuller window wins, so early luck cannot
    run.unsaved = make_checkpoint(run)
    run.unsaved_best = run.unsaved if improved else run.unsaved_best
    run.bar.set_postfix_str(f"return {window[1]:.1f}" if window[0] else "", refresh=False)
    run.bar.update(run.args.batch_size)


def log_scalars(run: Run, scalars: dict[str, float], step: int) -> None:
    values = [{"tag": tag, "simple_value": float(value)} for tag, value in scalars.items()]  # one record is faster
    run.writer.file_writer.add_event(Event(summary={"value": values}), step)  # type: ignore[attr-defined]
    if run.tracker:
        run.tracker.log(scalars | {"global_step": step})


def save_if_due(run: Run) -> None:
    if run.global_step // run.args.checkpoint_every > run.saved_step // run.args.checkpoint_every:
        save_run(run)


def save_run(run: Run) -> None:
    run.unsaved = make_checkpoint(run)
    _write_unsaved(run)
    if run.args.capture_video and not run.stop_signal:
        video = run.folder / "videos" / f"train-{run.global_step:09d}.mp4"
        try:
            with private_randomness():
                play_episode(run.args, deepcopy(run.agent).eval(), run.global_step, video)
        except Exception as error:  # no video is worth a run
            _say(f"No video at step {run.global_step}: {error!r}")


def _write_unsaved(run: Run) -> None:
    if run.unsaved:
        with _writing(run):
            if run.unsaved_best:
                write_checkpoint(run.folder / "best.pt", run.unsaved_best)
            write_checkpoint(run.folder / "checkpoint.pt", run.unsaved)
        run.saved_step, run.unsaved, run.unsaved_best = run.unsaved["global_step"], None, None


def summarize(run: Run) -> Summary:
    episodes = read_episodes(run)
    returns, lengths = [score for _, score, _ in episodes], [length for _, _, length in episodes]
    return Summary(run.global_step, returns, lengths, run.losses, run.folder)


def make_checkpoint(run: Run) -> dict[str, Any]:
    """A copy of the run in CPU tensors and plain Python, which is all that weights_only loading takes."""

    def to_cpu(state: dict) -> dict:
        return {key: value.to("cpu", copy=True) if torch.is_tensor(value) else value for key, value in state.items()}

    optimizer = _as_optimizer(run.optimizer)
    setup = {"precision": str(run.agent.precision).removeprefix("torch."), "backend": choose_backend(run.args)}
    return {
        "format_version": FORMAT_VERSION,
        "script": SCRIPT,
        "settings": run.settings or get_settings(run.args),
        "setup": setup | {"device": next(run.agent.parameters()).device.type},
        "spaces": _describe_spaces(run.agent),
        "agent": to_cpu(run.agent.state_dict()),
        "optimizer": {index: to_cpu(state) for index, state in optimizer.state_dict()["state"].items()},
        "optimizer_name": type(optimizer).__name__,
        "statistics": {},  # pixels and clipped rewards need no running normalisation
        "torch_rng": torch.get_rng_state(),
        "numpy_rng": run.rng.bit_generator.state,
        **{name: getattr(run, name) for name in PROGRESS},
    }


def get_settings(args: _Args) -> dict[str, Any]:
    """What a checkpoint keeps of the arguments: all but those that speak of one call."""
    dropped = get_names(EvalArgs) | {"device", "run_dir", "stop_at", "resume", "init_from", "typed_flags"}
    return {option.name: _to_data(getattr(args, option.name)) for option in fields(args) if option.name not in dropped}


def _to_data(value: Any, tuples: type = tuple) -> Any:
    if isinstance(value, np.ndarray | np.generic | Tensor | Path):
        return str(value) if isinstance(value, Path) else _to_data(value.tolist(), tuples)
    if isinstance(value, dict):
        return {_to_data(key): _to_data(item, tuples) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuples)(_to_data(item, tuples) for item in value)
    plain = type(value) in (bool, int, float, str, type(None))
    return value if plain else f"<unsaved {type(value).__name__} {getattr(value, 'name', '')}>"


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    data = BytesIO()
    torch.save(checkpoint, data)
    write_whole(path, data.getvalue())


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file in one move, so that a kill or a full disk leaves the old one."""
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def load_checkpoint(path: Path) -> dict[str, Any]:
    with explain(OSError, "cannot read the checkpoint"):
        data = path.read_bytes()
    try:
        checkpoint = torch.load(BytesIO(data), map_location="cpu", weights_only=True)
        version, script = checkpoint.get("format_version"), checkpoint.get("script")
    except Exception as error:  # torch has no one error for a damaged file
        raise RunError(f"{path} is cut short, damaged or not a checkpoint") from error
    if script != SCRIPT or not isinstance(version, int):
        raise RunError(f"{path} is not a checkpoint of {SCRIPT}.py" + (f": use {script}.py" if script else ""))
    if version > FORMAT_VERSION:
        raise RunError(f"{path} has the newer format {version}, and this script reads up to {FORMAT_VERSION}")
    return _upgrade(checkpoint) if version == 1 else checkpoint


def _upgrade(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 lists Adam's state flat: for each group the averages, then the squares, then the steps."""
    stretches = [list(values) for _, values in groupby(old["optimizer"], lambda value: value.ndim > 0)]
    states = []
    for moments, steps in zip(stretches[::2], stretches[1::2], strict=True):
        states += [dict(exp_avg=moments[i], exp_avg_sq=moments[len(steps) + i], step=n) for i, n in enumerate(steps)]
    return old | {"format_version": 2, "optimizer": dict(enumerate(states)), "optimizer_name": "Adam", "spaces": {}}


def restore_run(run: Run) -> None:
    checkpoint, optimizer = load_checkpoint(run.folder / "checkpoint.pt"), _as_optimizer(run.optimizer)
    if run.args.total_timesteps < checkpoint["global_step"]:
        raise RunError(f"--total-timesteps is below step {checkpoint['global_step']}, which the run has reached")
    if (name := type(optimizer).__name__) != checkpoint["optimizer_name"]:
        raise RunError(f"{run.folder} trained with {checkpoint['optimizer_name']}, not {name}: use --init-from")
    restore_agent(run.args, checkpoint, run.agent)
    before = optimizer.state_dict()
    optimizer.load_state_dict(before | {"state": checkpoint["optimizer"]})  # its settings stay make_optimizer's
    for index in before["state"].keys() & checkpoint["optimizer"].keys():  # make_adam's tensors fill in place
        for key, value in before["state"][index].items():
            value.copy_(checkpoint["optimizer"][index][key])
    vars(run).update({name: checkpoint[name] for name in PROGRESS})
    seed_everything(make_env_seeds(run.args.seed, run.global_step, 1)[0])
    torch.set_rng_state(checkpoint["torch_rng"])
    run.rng.bit_generator.state = checkpoint["numpy_rng"]


def read_episodes(run: Run) -> list[tuple[int, float, int]]:
    """The rows of episodes.csv up to the run's step. After a kill, more may follow, the last one torn."""
    path = run.folder / "episodes.csv"
    if not path.exists():
        return []
    with explain(ValueError, f"{path} is not as the run wrote it; restore it or move it away"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        if lines[:1] != EPISODES_HEADER.split():
            raise ValueError(f"its first line is not {EPISODES_HEADER}")
        rows = islice(filter(any, csv.reader(lines[1:])), run.num_episodes)
        episodes = [(int(step), float(score), int(length)) for step, score, length in rows]
        if episodes != sorted(episodes, key=lambda episode: episode[0]):
            raise ValueError("its steps are out of order")
    return [episode for episode in episodes if episode[0] <= run.global_step]


def rewind_logs(run: Run) -> None:
    """Drop whatever a killed run logged after its last checkpoint, from the files that are named and begin as ours."""
    episodes = read_episodes(run)
    run.num_episodes = len(episodes)
    rows = "".join(f"{step},{score},{length}\n" for step, score, length in episodes)
    write_whole(run.folder / "episodes.csv", (EPISODES_HEADER + rows).encode())
    for path in run.folder.glob("events.out.tfevents.*"):
        named = re.fullmatch(r"events\.out\.tfevents\.\d+\..*\.\d+\.\d+", path.name)
        records = list(RawEventFileLoader(str(path)).Load()) if named else []
        if any(b"hyperparameters/text_summary" in record for record in records[:5]):
            kept = takewhile(lambda record: Event.FromString(record).step <= run.global_step, records)
            os.truncate(path, sum(len(record) + 16 for record in kept))  # 16 bytes frame each record


def seed_everything(seed: int) -> np.random.Generator:
    """Seed the global generators, which some environments use too."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


@contextmanager
def private_randomness() -> Iterator[None]:
    """Put the global generators back afterwards, so that playing cannot change what training learns."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(gpus), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        yield


def choose_device(args: _Args) -> torch.device:
    name = args.device or ("cuda" if args.cuda and torch.cuda.is_available() else "cpu")
    with explain((RuntimeError, AssertionError, ImportError), f"--device {name} cannot be used"):
        torch.zeros(1, device=name).cpu()
    return torch.device(name)


def set_up_torch(args: _Args) -> torch.device:
    if args.num_threads:
        torch.set_num_threads(args.num_threads)
    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.backends.cudnn.benchmark = not args.torch_deterministic
    return choose_device(args)


# ---- 2. Evaluating ----


def evaluate(args: _Args) -> list[float]:
    """Play the checkpoint args.evaluate, print its score, and return each episode's return."""
    args = resolve_args(args)
    assert args.evaluate is not None
    set_up_torch(args)
    seed_everything(args.seed)
    checkpoint = load_checkpoint(args.evaluate)
    agent, step = restore_agent(args, checkpoint).eval(), checkpoint["global_step"]
    check_rendering(args, agent)
    mode = "deterministic" if args.deterministic else "sampled"
    folder, results = (args.run_dir or args.evaluate.parent) / "videos", []
    infos: list[dict] = []
    seeds = make_env_seeds(args.seed, step + 1, args.eval_episodes)
    for number, seed in enumerate(tqdm(seeds, unit="episode", disable=_HIDE_BAR), 1):
        video = folder / f"eval-{step:09d}-{mode}-seed{args.seed}-{number}.mp4"
        results.append(play_episode(args, agent, seed, video if args.capture_video else None, last_infos=infos))
    returns, capped = zip(*results, strict=True)
    print(f"{args.env_id}: mean return {np.mean(returns):.2f}, standard deviation {np.std(returns):.2f}", end="")
    print(f", over {len(returns)} episodes with {mode} actions")
    for name in {"is_success", "success"}.intersection(name for info in infos for name in info):
        print(f"Success rate: {fmean(bool(info.get(name)) for info in infos):.0%}, by {name} in each last info")
    if any(capped):
        print(f"{sum(capped)} of them were cut off at a cap (--eval-max-steps is {args.eval_max_steps})")
    if args.capture_video:
        print(f"Videos are in {folder}")
    return list(returns)


def load_agent(path: str | Path, device: str = "cpu", **settings: Any) -> tuple[Agent, _Args]:
    """A saved agent, ready for agent.predict(obs), and its settings, ready for make_env(args)."""
    args = resolve_args(_Args(evaluate=Path(path), device=device, typed_flags=tuple(settings), **settings))
    assert args.evaluate is not None
    return restore_agent(args, load_checkpoint(args.evaluate)).eval(), replace(args, evaluate=None)


def restore_agent(args: _Args, checkpoint: dict[str, Any], agent: Agent | None = None) -> Agent:
    if agent is None:
        with private_randomness(), _explain_env(args):
            envs, agent, _ = _set_up(replace(args, num_envs=1), choose_device(args), _make_checked_env)
            envs.close()
    source = f"{args.evaluate or args.resume or args.init_from} was trained on {checkpoint['settings']['env_id']}"
    for kind, saved in checkpoint.get("spaces", {}).items():
        if saved != (found := _describe_spaces(agent)[kind]):
            raise RunError(f"{source} with {kind} {saved}, and {args.env_id} has {found}")
    with explain(RuntimeError, f"{source}, and does not fit this network and {args.env_id}"):
        agent.load_state_dict(checkpoint["agent"])
    if checkpoint["settings"]["env_id"] != args.env_id:
        _say(f"{source}, and now plays {args.env_id}")
    return agent


def _predict(agent: Agent, obs: Any, rng: np.random.Generator | None = None) -> Any:
    """The action for an observation from make_env, or for each of a batch: the likeliest, or given rng a sample."""
    batch = np.reshape(obs, (-1, *agent.observation_space.shape))
    actions = _choose_actions(agent, agent.preprocess(batch), rng)
    return actions if np.ndim(obs) == batch.ndim else actions[0]


def _choose_actions(agent: Agent, obs: Any, rng: np.random.Generator | None) -> np.ndarray:
    obs = torch.as_tensor(obs, device=next(agent.parameters()).device)
    if rng is None:
        return agent.policy_and_value(obs)[0].mode.numpy(force=True)
    with torch.random.fork_rng([obs.device] if obs.is_cuda else []):
        (torch.default_generator if obs.is_cpu else torch).manual_seed(int(rng.integers(2**32)))
        return _act(agent, obs)[0].numpy(force=True)


def play_episode(args: _Args, agent: Any, seed: int, video: Path | None = None, *, last_infos: Any = None) -> tuple:
    """The raw return of one whole episode in a new environment, and whether a cap ended it."""
    rng = None if args.deterministic else np.random.default_rng([seed, 1])  # not the environment's stream
    with _explain_env(args), ExitStack() as stack:
        env = stack.enter_context(make_env(args, "rgb_array" if video else "human" if args.render else None))
        film = video and stack.enter_context(_film(video, 60 / _FRAME_SKIP))
        obs, _ = env.reset(seed=seed)
        for step in range(1, args.eval_max_steps + 1):  # noqa: B007
            if film:
                film(np.asarray(env.render()))
            obs, _, terminated, truncated, info = env.step(agent.predict(obs, rng))
            if terminated or truncated:
                obs, _ = env.reset()  # after a lost life the game goes on, as in training
            if games := env.get_wrapper_attr("games"):
                break
        score, capped = (games[0][0], truncated) if games else (env.get_wrapper_attr("score"), True)
    if last_infos is not None:
        last_infos.append(_get_numbers(info))
    return check_finite(score, "reward", step), capped


@contextmanager
def _film(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Stream frames to a video, then read it back: ffmpeg says nothing of a disk that filled at the end."""
    import imageio.v2 as imageio
    from imageio_ffmpeg import count_frames_and_secs

    failing = partial(explain, (OSError, RuntimeError), f"the video {path} failed, perhaps on a full disk")
    failing()(path.parent.mkdir)(parents=True, exist_ok=True)
    with closing(imageio.get_writer(path.absolute(), fps=fps, macro_block_size=2)) as writer:
        yield failing()(writer.append_data)
    failing()(count_frames_and_secs)(path.absolute())


# ---- 3. Going faster: each trick runs the code above the line, or what tracing that code gave ----


def _speed_up(args: _Args, agent: Agent, device: torch.device) -> dict[str, Callable]:
    """Faster functions for learn to act and update with."""
    torch.compiler.reset()  # or a sweep in one process would run into the limit on recompilations
    update = _compile_step(gradient_step, device) if args.compile else gradient_step
    if platform.libc_ver()[0] == "glibc":  # Keep freed memory: fetching it from the kernel for each minibatch is slow.
        ctypes.CDLL(None).mallopt(-3, 2**25)  # M_MMAP_THRESHOLD
        ctypes.CDLL(None).mallopt(-1, 2**30)  # M_TRIM_THRESHOLD
    for layer in agent.modules():
        if type(layer) is nn.Conv2d and agent.precision == torch.bfloat16:
            layer.__class__ = FoldedConv2d
    threads = torch.get_num_threads()  # Idle ones spin, so they make way for games that step in parallel.
    acting_threads = threads if choose_backend(args) == "serial" else max(1, threads - args.num_envs)

    def call_on(count: int, function: Callable, *inputs: Any, **named: Any) -> Any:
        if torch.get_num_threads() != count:
            torch.set_num_threads(count)
        return function(*inputs, **named)

    return {"act": partial(call_on, acting_threads, _act), "update": partial(call_on, threads, update)}


class FoldedConv2d(nn.Conv2d):
    """The same convolution, with each stride of columns read as more channels: bfloat16 is slow on few."""

    def fold(self, images: Tensor) -> Tensor:  # channels-last, this moves no data
        return images.movedim(1, -1).unflatten(2, (-1, self.stride[1])).flatten(3).movedim(-1, 1)

    def forward(self, images: Tensor) -> Tensor:
        usual = (self.padding, self.dilation, self.groups, images.ndim) == ((0, 0), (1, 1), 1, 4)
        if not usual or images.shape[3] % self.stride[1] or self.kernel_size[1] % self.stride[1]:
            return super().forward(images)
        return nn.functional.conv2d(self.fold(images), self.fold(self.weight), self.bias, (self.stride[0], 1))


def choose_precision(args: _Args) -> torch.dtype:
    if args.precision != "auto":
        return getattr(torch, args.precision)
    device = choose_device(args)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:  # emulated bfloat16 is slower than float32
        native = device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    return torch.bfloat16 if native and not args.plain else torch.float32


def choose_backend(args: _Args) -> str:
    if args.env_backend != "auto":
        return args.env_backend
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    possible = args.num_envs > 1 and not args.plain and not multiprocessing.current_process().daemon
    return "workers" if possible and cores >= 4 else "serial"


def _trace(function: Callable, **settings: Any) -> Callable:
    """torch.compile, less its wrapper, which costs as much as a small network. Its guards still check every call."""
    torch._dynamo.config.record_runtime_overhead = False
    torch._dynamo.config.skip_nnmodule_hook_guards = False  # or a hook added in mid-run would be passed over
    compiled, code = torch.compile(function, fullgraph=True, **settings), function.__code__
    find_traces: Any = getattr(torch._dynamo.eval_frame, "_debug_get_cache_entry_list", lambda _: ())

    def call(*inputs: Any, **named: Any) -> Any:
        for trace in find_traces(code) if len(inputs) == code.co_argcount and not named else ():
            if trace.code and trace.guard_manager.check(dict(zip(code.co_varnames, inputs, strict=False))):
                return FunctionType(trace.code, function.__globals__, closure=function.__closure__)(*inputs)
        return compiled(*inputs, **named)

    return call


def _or_plain(fast: Callable, plain: Callable, trick: str) -> Callable:
    """The fast function, until it meets code that it cannot trace. Tracing changes nothing, so plain takes over."""
    from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

    def call(*inputs: Any, **named: Any) -> Any:
        nonlocal fast
        if fast is not plain:
            try:
                return fast(*inputs, **named)
            except (TorchDynamoException, FailOnRecompileLimitHit, NotImplementedError) as error:
                reason = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
                _say(f"{trick} is off, and your code runs as written: {reason}")
                fast = plain
        return plain(*inputs, **named)

    return call


def _compile_step(step: Callable, device: torch.device, backend: Any = "inductor") -> Callable:
    """Gradient, clipping and Adam as one graph. A GPU replays it as a CUDA graph."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    if device.type == "cpu":
        explain(RuntimeError, "--compile needs a C++ compiler")(get_cpp_compiler)()
    torch._dynamo.config.trace_autograd_ops = True  # lets backward() into the graph
    replayed = device.type == "cuda" and backend == "inductor"
    compiled = _trace(step, backend=backend, mode="reduce-overhead" if replayed else None)
    rates: dict[int, Tensor] = {}  # tensors, so that annealing recompiles nothing

    def call(agent: Agent, optimizer: Any, *inputs: Any, **named: Any) -> dict[str, Tensor]:
        hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
        hooks = hooks or any(p._backward_hooks or p._post_accumulate_grad_hooks for p in optimizer.state)
        if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW) or hooks or "step" in vars(optimizer):
            raise NotImplementedError("it takes only torch's own Adam or AdamW, with no scheduler or hook")
        if not optimizer.state or not all(group["lr"] for group in optimizer.param_groups):
            return step(agent, optimizer, *inputs, **named)  # this makes the state, and a traced Adam divides by lr
        if not rates:
            rates.update({i: torch.zeros((), device=device) for i in range(len(optimizer.param_groups))})
            for value in [*rates.values(), *(value for state in optimizer.state.values() for value in state.values())]:
                torch._dynamo.mark_static_address(value)  # a CUDA graph may change only tensors that stay put
        groups = [
            group | {"lr": rates[i].fill_(group["lr"]), "states": [optimizer.state.get(p) for p in group["params"]]}
            for i, group in enumerate(optimizer.param_groups)
        ]
        figures = compiled(agent, _TraceableAdam(groups), *inputs, **named)
        return {name: value.clone() for name, value in figures.items()} if replayed else figures  # a replay overwrites

    return _or_plain(call, step, "--compile")


@dataclass
class _TraceableAdam:
    """Steps a torch.optim.Adam, with its own settings and state. The real one would split the graph."""

    groups: list[dict[str, Any]]

    @torch.no_grad()
    def step(self) -> None:
        for group in self.groups:
            used = [i for i, parameter in enumerate(group["params"]) if parameter.grad is not None]
            params, (beta1, beta2) = [group["params"][i] for i in used], group["betas"]
            names = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq" if group["amsgrad"] else "exp_avg_sq", "step")
            lists: Any = [params, [p.grad for p in params], *([group["states"][i][n] for i in used] for n in names)]
            options = {n: group[n] for n in ("lr", "eps", "weight_decay", "decoupled_weight_decay", "amsgrad")}
            options |= dict(beta1=beta1, beta2=beta2, maximize=group["maximize"], foreach=False, capturable=True)
            adam(*lists, **options)  # by keyword, the lists would take a path that CUDA cannot trace

    def zero_grad(self) -> None:
        for parameter in (parameter for group in self.groups for parameter in group["params"]):
            parameter.grad = None


def _vectorize(args: _Args, env_fns: list[Callable], **settings: Any) -> gym.vector.VectorEnv:
    kind = {"serial": _SerialEnvs, "workers": _WorkerEnvs, "native": NativeGames}[choose_backend(args)]
    convert = _make_native if kind is NativeGames else lambda env: env
    return kind([lambda make=make: _Guard(convert(make()), len(env_fns)) for make in env_fns], **settings)


class _AnyInfo(gym.vector.VectorEnv):
    def _add_info(self, batch: dict, info: dict, index: int) -> dict:
        for key, value in info.items():
            with suppress(Exception):  # Gymnasium cannot batch values whose kind differs between environments
                super()._add_info(batch, {key: value}, index)
        return batch


class _SerialEnvs(_AnyInfo, gym.vector.SyncVectorEnv): ...


class _WorkerEnvs(_AnyInfo, gym.vector.AsyncVectorEnv):
    """A process for each environment. They take no notice of Ctrl-C and the like, so that training can save first."""

    def __init__(self, env_fns: list[Callable[[], gym.Env]], **settings: Any) -> None:
        def start(env_fn: Callable[[], gym.Env], parent: int, seed: int) -> gym.Env:
            if os.getpid() != parent:
                seed_everything(seed)  # or each would draw the same from the global generators
                for number in _STOP_SIGNALS:
                    signal.signal(number, lambda *_: None)
            env = env_fn()
            env.set_wrapper_attr("piped", True)
            return env

        atexit.register(self.close_extras)  # at exit, multiprocessing would send SIGTERM and wait for ever
        with ExitStack() as stack:
            stack.push(lambda failure, *_: self.close_extras() if failure else None)
            if os.name == "posix":  # Ctrl-C waits until they have started
                multiprocessing.Lock()  # where workers are spawned, the first of these unblocks it
                blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, blocked)
            super().__init__([partial(start, fn, os.getpid(), random.getrandbits(32)) for fn in env_fns], **settings)

    def _raise_if_errors(self, successes: Any) -> None:
        if not all(successes):
            index, _, error, trace = self.error_queue.get(timeout=10)
            error.add_note(f"In worker {index}:\n{trace}")
            raise error

    def close_extras(self, *_args: Any, **_kwargs: Any) -> None:
        atexit.unregister(self.close_extras)
        for pipe in getattr(self, "parent_pipes", ()):
            with suppress(OSError):
                pipe.send(("close", None))
        deadline, deaths = time.monotonic() + 3, []  # each environment gets that long to close
        for index, process in enumerate(process for process in getattr(self, "processes", ()) if process.pid):
            process.join(max(0, deadline - time.monotonic()))
            deaths += [f"worker {index} died with exit code {process.exitcode}"] * bool(process.exitcode)
            process.kill()
            process.join()
        if deaths:
            raise RunError(", ".join(deaths))


NATIVE_SETTINGS = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


def _list_layers(env: Any) -> list:
    return [*_list_layers(env.env), env] if isinstance(env, gym.Wrapper) else [env]  # the game comes first


def _make_native(env: gym.Env) -> gym.Env:
    """make_env's wrappers, with ale-py's own code in place of the innermost. It reads their settings."""
    layers = _list_layers(env)
    kinds = [type(layer).__name__ for layer in layers]
    inner = [kind for kind in kinds if kind not in ("PassiveEnvChecker", "OrderEnforcing", "NoopResetEnv")][:4]
    if inner != ["AtariEnv", "KeepScore", "MaxAndSkipEnv", "WarpFrame"]:
        raise RunError(f"--env-backend native plays only ALE's own games under the usual wrappers, not {inner}")
    if extras := layers[0].spec.kwargs.keys() - {*NATIVE_SETTINGS, "frameskip", "obs_type"}:
        raise RunError(f"--env-backend native cannot set {', '.join(sorted(extras))}")
    score, (warp, above) = layers[kinds.index("KeepScore")], layers[kinds.index("WarpFrame") :][:2]
    noops = warp.get_wrapper_attr("noop_max") if "NoopResetEnv" in kinds else 0
    score.env = NativeGame(
        layers[0], noop_max=noops, frameskip=warp.env._skip, img_height=warp.height, img_width=warp.width
    )
    above.env = score
    return env


class NativeGame(gym.Env):
    """One game on its own thread in ale-py. Lives, FIRE and clipping stay with the wrappers: ale-py's differ."""

    def __init__(self, env: Any, **protocol: int) -> None:
        settings: Any = {name: value for name, value in env.spec.kwargs.items() if name in NATIVE_SETTINGS} | protocol
        settings |= dict(num_envs=1, num_threads=1, stack_num=1, reward_clipping=False, use_fire_reset=False)
        self.game = ale_py.AtariVectorEnv(**settings)
        self.shape = (protocol.get("img_height", 84), protocol.get("img_width", 84), 1)
        self.observation_space = gym.spaces.Box(0, 255, self.shape, np.uint8)
        self.action_space, self.meanings = env.action_space, env.get_wrapper_attr("get_action_meanings")()
        self.ale, self.lives_left, self.sent, self.action = self, 0, False, 0  # EpisodicLifeEnv asks for ale.lives()
        env.close()

    def get_action_meanings(self) -> list[str]:
        return self.meanings

    def lives(self) -> int:
        return self.lives_left

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        obs, info = self.game.reset(seed=seed)
        self.lives_left = info["lives"][0]
        return obs.reshape(self.shape), {}

    def send(self, action: Any) -> None:
        if self.sent:
            raise RunError("a wrapper changes or drops actions, which --env-backend native has already sent")
        if not 0 <= action < len(self.meanings):  # ale-py would hang
            raise ValueError(f"action {action} is not in {self.action_space}")
        self.game.send(np.array([action]))
        self.sent, self.action = True, action

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self.sent or action != self.action:
            self.send(action)
        obs, reward, terminated, truncated, info = self.game.recv()
        self.lives_left, self.sent = info["lives"][0], False
        frames = {"episode_frame_number": int(info["episode_frame_number"][0])}
        return obs.reshape(self.shape), float(reward[0]), bool(terminated[0]), bool(truncated[0]), frames


class NativeGames(_SerialEnvs):
    """Sets every game going before it waits for the first."""

    def step(self, actions: Any) -> Any:
        for env, action in zip(self.envs, actions, strict=True):
            env.unwrapped.send(action)  # type: ignore[attr-defined]
        return super().step(actions)


# ---- 4. Refusing bad input ----


class RunError(Exception):
    """A fault that the user can put right. The command line prints it without a traceback."""


@contextmanager
def explain(errors: Any, problem: str) -> Iterator[None]:
    try:
        yield
    except errors as error:
        first_line = str(error).strip().partition("\n")[0]
        raise RunError(f"{problem}: {first_line}") from error


def refuse(names: Iterable[str], reason: str) -> None:
    for name in sorted(names):
        raise RunError(f"--{name.replace('_', '-')} {reason}")


def check_finite(value: Any, name: str, step: int) -> Any:
    if not np.isfinite(value).all():
        raise RunError(f"the {name} is NaN or infinite at step {step}; the last good checkpoint is kept")
    return value


def get_names(*groups: Any) -> set[str]:
    return {option.name for group in groups for option in fields(group)}


def resolve_args(args: _Args) -> _Args:
    """A checked copy. Where a checkpoint is named, it fills in the settings that were not given."""
    args = replace(args, **{name: value.item() for name, value in vars(args).items() if isinstance(value, np.generic)})
    source = _find_checkpoint(args)
    saved = load_checkpoint(source)["settings"] if source else {}

    def differ_from(other: dict[str, Any]) -> set[str]:
        same = {name for name in other if _to_data(other[name], list) == _to_data(getattr(args, name, None), list)}
        return get_names(args) - same - {"typed_flags"}

    given, different = differ_from(vars(_Args())) | set(args.typed_flags), differ_from(saved)
    inherited = _choose_inherited(args, saved, changed=given & different) & different - given
    for option in (option for option in fields(args) if option.name in inherited):
        if "<unsaved " in repr(value := saved[option.name]):
            refuse([option.name], f"was saved only as {value}: pass it again, from Python")
        setattr(args, option.name, Path(value) if isinstance(value, str) and "Path" in str(option.type) else value)
    check_args(args)
    return args


def _find_checkpoint(args: _Args) -> Path | None:
    """Tidy the paths in args, where a run's folder and its checkpoint.pt stand for each other."""
    for name in ("run_dir", "resume", "evaluate", "init_from"):
        path = Path(getattr(args, name)).expanduser() if getattr(args, name) else None
        if path and name == "resume" and path.is_file():
            refuse([name] * (path.name != "checkpoint.pt"), f"takes a run's folder: try --init-from {path}")
            path = path.parent
        setattr(
            args, name, path / "checkpoint.pt" if path and name in ("evaluate", "init_from") and path.is_dir() else path
        )
    return args.evaluate or (args.resume / "checkpoint.pt" if args.resume else args.init_from)


def _choose_inherited(args: _Args, saved: dict[str, Any], changed: set[str]) -> set[str]:
    """The saved settings that apply to this kind of call. A changed one that could not take effect is refused."""
    if args.evaluate:
        usable = {"env_id", "env_kwargs", "seed", "cuda", "device", "num_threads", "torch_deterministic", "plain"}
        usable |= get_names(EvalArgs) | {"capture_video", "run_dir", "precision"}
        refuse(changed - usable, "has no effect with --evaluate")
        return saved.keys() - {"capture_video", "cuda", "compile"}  # how it trained does not decide these
    usable = {"eval_max_steps", "deterministic"} if args.capture_video or saved.get("capture_video") else set()
    refuse(changed & get_names(EvalArgs) - usable, "needs --evaluate")
    if not args.resume:  # --init-from takes the task and the network
        return saved.keys() & get_names(TaskArgs) - {"seed", "exp_name", "env_kwargs" if "env_id" in changed else ""}
    fixed = get_names(TaskArgs) | {"init_from", "run_dir" if args.run_dir != args.resume else ""}
    for name in sorted(changed & fixed):
        refuse([name], f"cannot change on --resume, from {saved.get(name)} to {getattr(args, name)}")
    return set(saved)


def check_args(args: _Args) -> None:
    def require(names: str, holds: Callable[[Any], Any], reason: str) -> None:
        values = {name: getattr(args, name) for name in names.split()}
        refuse((name for name, value in values.items() if value is not None and not holds(value)), reason)

    counts = "total_timesteps num_envs num_steps num_minibatches update_epochs num_threads checkpoint_every"
    counts += " stop_at eval_episodes eval_max_steps"
    require(counts, lambda count: isinstance(count, int) and count > 0, "must be a whole number above 0")
    require("clip_coef max_grad_norm target_kl", lambda value: value > 0, "must be above 0")
    require("learning_rate ent_coef vf_coef", lambda value: 0 <= value < np.inf, "must be a finite number, 0 or more")
    require("gamma gae_lambda", lambda value: 0 <= value <= 1, "must be from 0 to 1")
    require("seed", lambda seed: 0 <= seed < 2**32, "must be from 0 to 2**32 - 1")
    require("env_id", re.compile(r"(\w[^:]*:)?[^:]+").fullmatch, "must look like Name-v0 or module:Name-v0")
    require("env_kwargs", lambda value: isinstance(value, dict), 'must be a JSON object, like {"size": 5}')
    batch = f"the batch of {args.batch_size} (--num-envs times --num-steps)"
    require("total_timesteps", lambda total: total >= args.batch_size, f"is less than {batch}")
    require("num_minibatches", lambda count: args.batch_size % count == 0, f"does not divide {batch}")
    require("num_minibatches", lambda count: count < args.batch_size, f"leaves single samples from {batch}")
    require("render", lambda render: not (render and args.capture_video), "and --capture-video need separate calls")
    require("plain", lambda plain: not (plain and args.compile), "rules out --compile: pass --no-compile")


def check_memory(args: _Args, bytes_per_step: Any, device: torch.device) -> None:
    # Beside its observations a step has actions, values, flags and a place in each shuffle.
    needed = args.batch_size * (int(bytes_per_step) + 100 + 16 * args.update_epochs)
    free = psutil.virtual_memory().available
    if device.type == "cuda":
        free = min(free, torch.cuda.mem_get_info(device)[0])
    if needed > free:
        sizes = f"{needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free"
        raise RunError(f"the rollout needs {sizes}: lower --num-envs or --num-steps")


def check_rendering(args: _Args, agent: Agent) -> None:
    """Find out now, and not hours in, that a window or a video cannot be had."""
    if not (args.render or args.capture_video):
        return
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        refuse(["render"] * args.render, "needs a display; --capture-video works without one")
        os.environ.setdefault("MUJOCO_GL", "egl")  # MuJoCo's default needs one too
    if args.capture_video and not (find_spec("imageio") and find_spec("imageio_ffmpeg")):
        raise RunError("--capture-video needs `pip install imageio imageio-ffmpeg`")
    with private_randomness(), TemporaryDirectory() as folder:
        with make_env(args) as env:
            if not {"rgb_array", "human" if args.render else None} & set(env.metadata.get("render_modes", ())):
                raise RunError(f"{args.env_id} cannot be shown: it has no rgb_array render mode")
        errors = gym.error.Error if ":" in args.env_id else Exception  # a user's bug keeps its traceback
        with explain(errors, f"{args.env_id} cannot be shown"):
            video = Path(folder, "trial.mp4") if args.capture_video else None
            play_episode(replace(args, eval_max_steps=1), deepcopy(agent).eval(), 0, video)


@contextmanager
def _explain_env(args: _Args) -> Iterator[None]:
    """What Gymnasium itself raises about an environment becomes a sentence. Other errors keep their traceback."""
    try:
        yield
    except gym.error.Error as error:
        hint = " If a module registers it, use module:Name-v0" * isinstance(error, gym.error.UnregisteredEnv)
        raise RunError(f"{args.env_id}: {error}{hint}") from error
    except Exception as error:
        trace = "".join(traceback.format_exception(error)).replace("\\", "/")  # with its causes, and a worker's
        passed_over = r"/numpy/|/stable_baselines3/|importlib|/contextlib\.py|/functools\.py"
        files = re.findall(rf'^  File "(?!.*(?:{passed_over}))(.*)", line', trace, re.MULTILINE)
        ours = _set_up.__code__.co_filename.replace("\\", "/")
        if any(file != ours and not re.search("/gymnasium/|/ale_py/", file) for file in files):
            raise  # it passed through the user's code
        if files[-1] != ours and any("/gymnasium/envs/registration" in file for file in files):
            reason = repr(error.__cause__ or error)
            raise RunError(f"cannot make {args.env_id} with --env-kwargs {args.env_kwargs}: {reason}") from error
        if re.search("/gymnasium/(?!envs/)", files[-1]) or "expected 5, got 4" in str(error):
            rule = "reset returns (obs, info), step (obs, reward, terminated, truncated, info), and obs fits its space"
            raise RunError(f"Gymnasium cannot use what {args.env_id} returned: {error!r}. Check that {rule}") from error
        raise


def _make_checked_env(args: _Args) -> gym.Env:
    env = probe_env(args)
    if not hasattr(env.unwrapped, "ale"):
        raise RunError(f"{args.env_id} is not an Atari game: {suggest_script(env)}")
    if args.env_kwargs.get("frameskip", 1) != 1:
        raise RunError(f"--env-kwargs cannot set frameskip: the protocol skips {_FRAME_SKIP} frames")
    if (env.observation_space.shape or ())[2:] != (3,) or not isinstance(env.action_space, gym.spaces.Discrete):
        raise RunError(f"{args.env_id} must keep its RGB frames and discrete actions: check --env-kwargs")
    return make_env(args)


def describe_protocol(args: _Args, envs: Any) -> str:
    """What make_env's wrappers do, from the game outwards, as read from them."""
    phrases = dict.fromkeys(("PassiveEnvChecker", "OrderEnforcing", "KeepScore", "ReshapeObservation"), "") | {
        "NoopResetEnv": "up to {0.noop_max} no-ops",
        "MaxAndSkipEnv": "skip {0._skip} with max",
        "WarpFrame": "{0.width}x{0.height} grey",
        "EpisodicLifeEnv": "episodic life",
        "FireResetEnv": "FIRE on reset",
        "ClipRewardEnv": "clipped rewards",
        "FrameStackObservation": "stack of {0.stack_size}",
    }
    with private_randomness(), make_env(args) as env:
        game, *wrappers = _list_layers(env)
        steps = [phrases.get(type(wrapper).__name__, type(wrapper).__name__).format(wrapper) for wrapper in wrappers]
        steps.append(f"sticky actions {game.ale.getFloat('repeat_action_probability'):g}")
    return f"Protocol: {', '.join(filter(None, steps))}. {choose_backend(args)}, {choose_precision(args)}"


class _Guard(gym.Wrapper):
    """Refuses what cannot be learnt from, and keeps the numbers in each episode's last info until asked."""

    def __init__(self, env: gym.Env, num_envs: int) -> None:
        super().__init__(env)
        self.guarded_step, self.piped, self._num_envs, self._shape = 0, False, num_envs, env.observation_space.shape
        self._infos: list[tuple[int, dict]] = []

    def _check(self, name: str, value: Any, shape: Any) -> None:
        if value.shape != shape:
            raise gym.error.Error(f"the {name} has the shape {value.shape} where {shape} is expected")
        if 0 in np.isfinite(value).tobytes():  # as not all(), in a third of the time
            raise gym.error.Error(f"the {name} is NaN or infinite at step {self.guarded_step}")

    def _sift(self, info: dict) -> dict:  # a worker's pipe takes only what pickles
        return {k: v for k, v in info.items() if isinstance(v, _NUMERIC | str)} if self.piped else info

    def reset(self, **settings: Any) -> Any:
        obs, info = self.env.reset(**settings)
        self._check("observation", np.asarray(obs), self._shape)
        return obs, self._sift(info)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            self._infos.append((self.guarded_step + 1, _get_numbers(info)))
        self.guarded_step += self._num_envs
        self._check("observation", np.asarray(obs), self._shape)
        if not (isinstance(reward, float) and abs(reward) < np.inf):
            self._check("reward", reward := np.squeeze(np.asarray(reward, float))[()], ())
        return obs, reward, bool(terminated), bool(truncated), self._sift(info)

    def pop_infos(self) -> list[tuple[int, dict]]:
        infos, self._infos = self._infos, []
        return infos


_NUMERIC = int | float | np.generic | np.ndarray


def _get_numbers(info: dict) -> dict[str, float]:
    arrays = {name: np.asarray(value) for name, value in info.items() if isinstance(value, _NUMERIC)}
    return {name: float(one.item()) for name, one in arrays.items() if one.size == 1 and one.dtype.kind in "biuf"}


def _describe_spaces(agent: Agent) -> dict[str, str]:
    """All that an agent depends on, which leaves out the bounds of observations."""

    def describe(space: Any, *bounds: str) -> str:
        parts = getattr(space, "spaces", ())
        items = parts.items() if isinstance(parts, dict) else enumerate(parts)
        facts = [f"{key}: {describe(part, *bounds)}" for key, part in items]
        values = {
            name: np.asarray(getattr(space, name, 0)).tolist() for name in ("n", "nvec", "start", "shape", *bounds)
        }
        return f"{type(space).__name__}({', '.join(facts + [f'{k}={v}' for k, v in values.items() if np.any(v)])})"

    return {"observations": describe(agent.observation_space), "actions": describe(agent.action_space, "low", "high")}


def probe_env(args: _Args) -> gym.Env:
    """The bare environment, already closed."""
    with _explain_env(args), closing(gym.make(args.env_id, **args.env_kwargs)) as env:
        return env


def suggest_script(env: gym.Env) -> str:
    if isinstance(env.action_space, gym.spaces.Discrete | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
        return "use ppo_discrete.py"
    return (
        "use ppo_continuous_beta.py"
        if isinstance(env.action_space, gym.spaces.Box)
        else "see recipes/mixed-actions.diff"
    )


# ---- 5. The command line ----


def _read_literal(kind: type, words: list[str]) -> Any:
    """A dict or a whole number, as JSON or Python spells it: 1e6 and {'on': True} will do."""
    for read in (int, json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, OverflowError):
            if kind(value := read(words[0].strip())) == value and not isinstance(value, bool):
                return kind(value)
    raise ValueError(f"{words[0]} is not " + ("a whole number" if kind is int else 'like {"size": 5}'))


_Spec = tyro.constructors.PrimitiveConstructorSpec
JSON = _Spec(1, "JSON", partial(_read_literal, dict), lambda _: True, lambda value: [json.dumps(value)])
_INT = _Spec(1, "INT", partial(_read_literal, int), lambda value: isinstance(value, int), lambda value: [str(value)])


def _respell(argv: list[str]) -> list[str]:
    """CleanRL's habits in our spelling: `--cuda False` is `--no-cuda`, and a model is always saved."""
    switches = "|".join(option.name.replace("_", "[-_]") for option in fields(_Args) if option.type is bool)
    line = "".join(f"\0{word}" for word in argv)  # no argument can hold a null
    line = re.sub(rf"\0--({switches}|save[-_]model)[\0=](?i:true)(?=\0|\Z)", "\0--\\1", line)
    line = re.sub(rf"\0--({switches})[\0=](?i:false)(?=\0|\Z)", "\0--no-\\1", line)
    return [word for word in line.split("\0")[1:] if word not in ("--save-model", "--save_model")]


def parse_args(argv: list[str]) -> _Args:
    def merge(task: TaskArgs, ppo: PPOArgs, run: RunArgs, evaluation: EvalArgs, your: Any) -> dict[str, Any]:
        return {name: value for group in (task, ppo, run, evaluation, your) for name, value in vars(group).items()}

    grouped = get_names(TaskArgs, PPOArgs, RunArgs, EvalArgs)  # a field added to Args itself is in none of them
    added: Any = [(one.name, one.type, copy(one)) for one in fields(_AlgorithmArgs) if one.name not in grouped]
    merge.__annotations__["your"] = make_dataclass("Added", added, namespace={"__doc__": "Flags that you added."})
    registry, argv = tyro.constructors.ConstructorRegistry(), _respell(argv)
    registry.primitive_rule(lambda info: _INT if info.type is int else JSON if info.type == dict[str, Any] else None)
    values = tyro.cli(merge, args=argv, description=__doc__, config=(tyro.conf.OmitArgPrefixes,), registry=registry)
    flags = [word[2:].partition("=")[0].replace("-", "_") for word in argv if word.startswith("--")]
    typed = tuple(flag if flag in values else flag.removeprefix("no_") for flag in flags)
    return _Args(**{name: values[name] for name in typed if name in values}, typed_flags=typed)


def main(argv: list[str] | None = None) -> None:
    args = parse_args(sys.argv[1:] if argv is None else argv)
    sys.path.append(os.getcwd())  # where --env-id module:Name-v0 expects the module
    # TensorBoard's thread hands a full disk on to us, and would print its own traceback as well.
    threading.excepthook = lambda fault: isinstance(fault.exc_value, OSError) or threading.__excepthook__(fault)
    try:
        if args.evaluate:
            evaluate(args)
        else:
            train(args)
    except RunError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


# ---- 6. Names kept for older programs: train runs none of the algorithm here, so an edit changes no run ----

ADAM: dict[str, Any] = dict(beta1=0.9, beta2=0.999, eps=1e-5, weight_decay=0.0, amsgrad=False, maximize=False)
ADAM_STATE = ("exp_avgs", "exp_avg_sqs", "state_steps")


def make_adam(parameters: Iterable[Tensor]) -> dict[str, Any]:
    params = [p for p in parameters if p.requires_grad]
    state = {name: [p.new_zeros(()) if "steps" in name else torch.zeros_like(p) for p in params] for name in ADAM_STATE}
    return {"params": params, "lr": params[0].new_zeros(()), **state, "max_exp_avg_sqs": []}


def get_adam_state(optimizer: list[dict[str, Any]]) -> list[Tensor]:
    return [value for group in optimizer for name in ADAM_STATE for value in group[name]]


def _as_optimizer(groups: Any) -> torch.optim.Optimizer:
    """An optimizer as it is, or a list from make_adam as an Adam that shares its tensors."""
    if not isinstance(groups, list):
        return groups
    settings = ADAM | {"betas": (ADAM["beta1"], ADAM["beta2"]), "fused": True}
    optimizer = torch.optim.Adam([settings | {"params": group["params"], "lr": group["lr"]} for group in groups])
    for group in groups:
        for parameter, *state in zip(group["params"], *(group[name] for name in ADAM_STATE), strict=True):
            optimizer.state[parameter] = dict(zip(("exp_avg", "exp_avg_sq", "step"), state, strict=True))
    return optimizer


def _step_by_forward(agent: Agent, optimizer: Any, old: Batch, args: PPOArgs) -> dict[str, Tensor]:
    loss, figures = ppo_loss(*agent(old.observations, old.actions), old, args)  # type: ignore[call-arg]
    loss.backward()
    figures["grad_norm"] = nn.utils.clip_grad_norm_(agent.parameters(), args.max_grad_norm)
    optimizer.step()
    optimizer.zero_grad()
    return {name: figure.detach() for name, figure in figures.items()}


def update_minibatch(
    agent: Agent, optimizer: list, batch: Batch, rows: Tensor, args: PPOArgs, *, step: Callable = _step_by_forward
) -> dict[str, Tensor]:
    return step(agent, _as_optimizer(optimizer), Batch(*(column[rows] for column in batch)), args)


def compile_update(optimizer: list[dict[str, Any]]) -> Callable[..., dict[str, Tensor]]:
    torch.compiler.reset()
    return partial(update_minibatch, step=_compile_step(_step_by_forward, optimizer[0]["lr"].device))


def make_envs(args: _Args) -> gym.vector.VectorEnv:
    with private_randomness():
        return _set_up(args, "cpu", _make_checked_env, partial(_vectorize, args))[0]


def get_spaces(args: _Args) -> tuple[gym.Space, gym.Space]:
    with _explain_env(args), closing(_make_checked_env(args)) as env:
        return env.observation_space, env.action_space


WorkerGames, _make_wrapped_env = _WorkerEnvs, make_env


def make_env(args: _Args, render_mode: str | None = None, native: bool = False) -> gym.Env:  # type: ignore[no-redef]
    env = _make_wrapped_env(args, render_mode)
    return _make_native(env) if native else env


class _AgentMethods:
    """Agent gets each of these, unless it has a use of its own for the name."""

    predict = _predict

    def __init__(self: Any, observation_space: Any, action_space: Any, args: _Args) -> None:
        self.precision = choose_precision(args)
        _init_agent(self, observation_space, action_space, args)

    def forward(self: Any, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        policy, values = self.policy_and_value(frames)
        return policy.log_prob(actions), policy.entropy(), values

    @torch.no_grad()
    def value(self: Any, frames: Tensor) -> Tensor:
        return self.policy_and_value(frames)[1]

    def logits_and_values(self: Any, frames: Tensor) -> tuple[Tensor, Tensor]:
        policy, values = self.policy_and_value(frames)
        return policy.logits, values

    @torch.no_grad()
    def act(self: Any, frames: Tensor, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        actions = _choose_actions(self, frames, rng)
        log_probs, _, values = self(frames, torch.as_tensor(actions, device=frames.device))
        return actions, log_probs.cpu().numpy(), values.cpu().numpy()

    def make_actor(self: Any, rng: np.random.Generator) -> Callable:
        return partial(self.act, rng=rng)

    obs_shape = property(lambda self: (*self.observation_space.shape[1:], self.observation_space.shape[0]))
    statistics = property(lambda self: {})


for _name, _member in vars(_AgentMethods).items():
    if not _name.startswith("__") and _name not in {*vars(Agent), *Agent.__init__.__code__.co_names}:
        setattr(Agent, _name, _member)
_init_agent, Agent.__init__ = Agent.__init__, _AgentMethods.__init__  # type: ignore[method-assign, assignment]
# A star import gives every name that the file defines.
__all__ += [
    name
    for name, value in list(vars().items())
    if name[0] != "_" and name not in __all__ and (name.isupper() or getattr(value, "__module__", "") == __name__)
]

_clashes = {name for name, value in _ABOVE.items() if globals()[name] is not value} - {"Args", "make_env"}
if _clashes := _clashes | get_names(_AlgorithmArgs) & get_names(RunArgs, EvalArgs):
    raise NameError(f"{min(_clashes)} is defined again below the line, which would undo your edit: rename yours")

if __name__ == "__main__" and "get_ipython" not in globals():  # pasted into a notebook's cell, it only defines
    main()

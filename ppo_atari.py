# /// script
# requires-python = ">=3.11"
# dependencies = ["ale-py>=0.12.1", "filelock>=3.13", "gymnasium[atari]>=1.4", "joblib>=1.4",
#     "numpy>=2.0", "opencv-python-headless>=4.10", "stable-baselines3>=2.9", "tensorboard>=2.21",
#     "torch>=2.11", "tqdm>=4.66", "tyro>=1.0"]
# ///
"""PPO for Atari games, from pixels: python ppo_atari.py --env-id BreakoutNoFrameskip-v4

Equation numbers are from Schulman et al. 2017, arxiv.org/abs/1707.06347. [practice] marks what the
paper lacks. The network and the games' handling are from Mnih et al., doi.org/10.1038/nature14236.
Shapes: T steps, N environments, B samples.
"""

from __future__ import annotations

import multiprocessing
import os
import random
import signal
import sys
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import groupby, islice
from numbers import Real
from pathlib import Path
from typing import Any, Literal, NamedTuple

import ale_py
import gymnasium as gym
import joblib
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import atari_wrappers
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution

SCRIPT = "ppo_atari"
FRAME_SKIP = 4  # emulator frames in an agent step
RunError = gym.error.Error  # a class of our own could not come back from a spawned worker


@dataclass
class TaskArgs:  # what is learnt; fixed for the life of a run
    env_id: str = "BreakoutNoFrameskip-v4"  # or ALE/Breakout-v5, or module:Name-v0 for your own
    env_kwargs: dict = field(default_factory=dict)  # passed to the environment
    exp_name: str = SCRIPT  # a label for the run's folder
    seed: int = 1  # repeats exactly on a CPU


@dataclass
class PPOArgs:  # how it is learnt; Args, further down, joins both with the flags for running
    total_timesteps: int = 10_000_000  # rounded down to whole batches
    learning_rate: float = 2.5e-4  # Adam's step size
    anneal_lr: bool = True  # lower the rate linearly to zero
    num_envs: int = 8  # environments stepped side by side (N)
    num_steps: int = 128  # steps of each in a batch (T)
    num_minibatches: int = 4  # gradient steps in an epoch
    update_epochs: int = 4  # passes over each batch
    gamma: float = 0.99  # the discount
    gae_lambda: float = 0.95  # 0 trusts the critic, 1 trusts the rewards
    norm_adv: bool = True  # standardise advantages in each minibatch
    clip_coef: float = 0.1  # how far the probability ratio may leave 1
    clip_vloss: bool = True  # clip the value's change by as much
    ent_coef: float = 0.01  # weight of the entropy bonus
    vf_coef: float = 0.5  # weight of the value loss
    max_grad_norm: float = 0.5  # longer gradients are scaled down to this
    target_kl: float | None = None  # end an update at a KL above this

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.num_steps


# ---- PPO


def learn(args: Args, yield_start: bool = False) -> Generator[Iteration]:
    """Algorithm 1 of the paper. Yields after each update, so that the caller can log and save."""
    device = set_up(args)
    with closing(make_envs(args)) as envs:
        agent = Agent(envs.single_observation_space, envs.single_action_space, args).to(device)
        optimizer = make_optimizer(agent, args)
        for group in optimizer.param_groups:
            group["initial_lr"] = group["lr"]
        kept = {"agent": agent, "optimizer": optimizer}  # saved and resumed; add your own
        step = restore(kept, args) if args.resume or args.init_from else 0
        if yield_start:
            yield Iteration(step, agent, kept)

        raw_obs, _ = envs.reset(seed=make_seeds(args.seed, step, args.num_envs))
        obs = agent.to_frames(raw_obs)
        last_step = args.total_timesteps // args.batch_size * args.batch_size
        while step + args.batch_size <= args.total_timesteps:
            if args.anneal_lr:
                for group in optimizer.param_groups:
                    group["lr"] = group["initial_lr"] * (1 - step / last_step)

            # 1. Play the current policy for T steps in each of N environments.
            rollout, obs, episodes, infos = collect(envs, agent, obs, step, args)
            step += args.batch_size

            # 2. Estimate how much better each action did than the critic expected.
            batch = make_batch(agent, rollout, args)

            # 3. Make the better actions likelier, without moving the policy far.
            losses = update(agent, optimizer, batch, args)

            logs = {"charts/learning_rate": optimizer.param_groups[0]["lr"]}  # each gets a curve
            yield Iteration(step, agent, kept, episodes, infos, losses, logs, batch)


class Rollout(NamedTuple):
    """[T, N, ...]. Entry [t, i] is one step of game i, as the policy that played it saw it."""

    obs: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    next_values: Tensor
    rewards: np.ndarray
    terminated: np.ndarray  # a life ended: nothing follows
    truncated: np.ndarray  # a time limit ended it: the game would have gone on


def collect(envs: Any, agent: Agent, obs: Tensor, step: int, args: Args) -> tuple:
    """Returns the rollout, the observations to go on from, and the games that ended."""
    T, N, episodes, infos = args.num_steps, envs.num_envs, [], []
    observations = obs.new_empty(T, *obs.shape)
    actions = obs.new_empty(T, N, dtype=torch.int64)
    log_probs, values, next_values = torch.zeros(3, T, N, device=obs.device)
    rewards = np.zeros((T, N), np.float32)
    terminated, truncated = np.zeros((2, T, N), bool)
    with torch.no_grad(), one_thread():
        for t in range(T):
            policy, values[t] = agent.policy_and_value(obs)
            observations[t], actions[t] = obs, policy.sample()
            log_probs[t] = policy.log_prob(actions[t])
            outcome = envs.step(actions[t].cpu().numpy())
            raw_obs, rewards[t], terminated[t], truncated[t], info = outcome
            obs = agent.to_frames(raw_obs)

            # After a time limit, obs already shows the next game. Value the true successor.
            for i in np.flatnonzero(truncated[t]).tolist():
                _, value = agent.policy_and_value(agent.to_frames(info["final_obs"][i][None]))
                next_values[t, i] = value[0]
            if terminated[t].any() or truncated[t].any():  # a life has ended, and perhaps a game
                for i, games in enumerate(envs.call("pop_games")):
                    episodes += [(step + t * N + i + 1, *game[:2]) for game in games]
                    infos += [game[2] for game in games]
        _, last_values = agent.policy_and_value(obs)

    following = torch.vstack([values[1:], last_values])  # otherwise the successor is the next row
    next_values = next_values.where(torch.as_tensor(truncated, device=obs.device), following)
    scored = observations, actions, log_probs, values, next_values
    return Rollout(*scored, rewards, terminated, truncated), obs, episodes, infos


def compute_gae(
    rollout: Rollout, values: np.ndarray, next_values: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """Generalised advantage estimates, [T, N].

    delta_t = r_t + gamma V(s_t+1) - V(s_t)    (12)
    A_t = delta_t + gamma lambda A_t+1         (11)

    A terminal state has value 0. At a time limit the value stands in for the rest of the episode.
    Either kind of end stops the sum.
    """
    deltas = rollout.rewards + gamma * np.where(rollout.terminated, 0, next_values) - values
    goes_on = ~(rollout.terminated | rollout.truncated)
    advantages = deltas.copy()
    for t in reversed(range(len(deltas) - 1)):
        advantages[t] = deltas[t] + gamma * gae_lambda * goes_on[t] * advantages[t + 1]
    return advantages


class Batch(NamedTuple):
    """Tensors [B, ...]: a row for each transition, scored by the policy that collected it."""

    observations: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor


def make_batch(agent: Agent, rollout: Rollout, args: Args) -> Batch:
    values, next_values = rollout.values.cpu().numpy(), rollout.next_values.cpu().numpy()
    estimates = compute_gae(rollout, values, next_values, args.gamma, args.gae_lambda)
    advantages = torch.as_tensor(estimates, device=agent.device)
    returns = advantages + rollout.values  # the critic's targets
    columns = rollout.obs, rollout.actions, rollout.log_probs, rollout.values, advantages, returns
    return Batch(*[column.flatten(0, 1) for column in columns])  # [T, N, ...] to [B, ...]


def update(agent: Agent, optimizer: torch.optim.Optimizer, batch: Batch, args: Args) -> dict:
    """Several epochs of gradient steps, each clipped in length [practice]. Returns mean metrics."""
    compute_loss = torch.compile(ppo_loss) if args.compile else ppo_loss
    parameters, history = list(agent.parameters()), []
    for _epoch in range(args.update_epochs):
        order = torch.randperm(len(batch.returns)).to(agent.device)
        for rows in order.tensor_split(args.num_minibatches):
            minibatch = Batch(*[column.index_select(0, rows) for column in batch])
            loss, metrics = compute_loss(agent, minibatch, args)

            optimizer.zero_grad()
            loss.backward()
            metrics["grad_norm"] = nn.utils.clip_grad_norm_(parameters, args.max_grad_norm)
            optimizer.step()

            history.append({name: torch.as_tensor(one).detach() for name, one in metrics.items()})
            if args.target_kl is not None and metrics["approx_kl"] > args.target_kl:  # [practice]
                return average(history)
    return average(history)


def ppo_loss(agent: Agent, old: Batch, args: Args) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss to minimise, and metrics: each gets a curve.

    L_clip = mean(min(r A, clip(r, 1 - eps, 1 + eps) A)),  r = pi(a|s) / pi_old(a|s)    (7)
    loss = -(L_clip - c1 L_value + c2 entropy)                                          (9)
    """
    advantages = old.advantages
    if args.norm_adv:  # [practice]
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    policy, values = agent.policy_and_value(old.observations)
    log_ratio = policy.log_prob(old.actions) - old.log_probs
    entropy = policy.entropy().mean()
    ratio = log_ratio.exp()
    clipped_ratio = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)
    policy_loss = -torch.min(ratio * advantages, clipped_ratio * advantages).mean()

    errors = (values - old.returns).square()
    if args.clip_vloss:  # [practice] No credit for moving a value further than clip_coef.
        clipped_values = values.clamp(old.values - args.clip_coef, old.values + args.clip_coef)
        errors = torch.max(errors, (clipped_values - old.returns).square())
    value_loss = 0.5 * errors.mean()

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


# ---- The agent


class Agent(nn.Module):
    def __init__(self, observation_space: Any, action_space: Any, args: Args) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.precision = choose_precision(args)  # of the trunk
        self.trunk = nn.Sequential(
            orthogonal(nn.Conv2d(observation_space.shape[0], 32, kernel_size=8, stride=4)),
            nn.ReLU(inplace=True),
            orthogonal(nn.Conv2d(32, 64, kernel_size=4, stride=2)),
            nn.ReLU(inplace=True),
            orthogonal(nn.Conv2d(64, 64, kernel_size=3, stride=1)),
            nn.ReLU(inplace=True),
            nn.Flatten(),
        )
        size = self.trunk(torch.zeros(1, *observation_space.shape)).shape[1]  # 64 * 7 * 7
        self.trunk.extend([orthogonal(nn.Linear(size, 512)), nn.ReLU(inplace=True)])
        self.trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.actor = orthogonal(nn.Linear(512, int(action_space.n)), 0.01)
        self.critic = orthogonal(nn.Linear(512, 1), 1.0)

    def policy_and_value(self, obs: Tensor) -> tuple[Distribution, Tensor]:
        """The rollout, the update and evaluation all call this."""
        images = obs.permute(0, 3, 1, 2).to(self.precision, copy=True).div_(255)
        with torch.autocast(obs.device.type, torch.bfloat16, self.precision == torch.bfloat16):
            features = self.trunk(images).float()
        logits = self.actor(features)
        values = self.critic(features).squeeze(-1)  # [B]
        return Categorical(logits=logits, validate_args=False), values

    def to_frames(self, obs: np.ndarray) -> Tensor:
        """Bytes [N, 4, 84, 84] go to the device as [N, 84, 84, 4], which convolves faster."""
        return torch.stack(torch.as_tensor(obs, device=self.device).unbind(1), -1)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def predict(self, obs: Any, rng: np.random.Generator | None = None) -> Any:
        """The action for an observation from make_env, or for a batch. Given rng, a sample."""
        shape = self.observation_space.shape
        require(np.shape(obs)[-len(shape) :] == shape, f"the observation's shape is not {shape}")
        rows = self.to_frames(np.reshape(obs, (-1, *shape)))
        policy, _ = self.policy_and_value(rows)
        with torch.random.fork_rng([self.device] if rows.is_cuda else []):
            if rng:
                torch.manual_seed(rng.integers(2**32))
            actions = (policy.sample() if rng else policy.mode).numpy(force=True)
        return actions if np.ndim(obs) > len(shape) else actions[0]


def make_optimizer(agent: Agent, args: Args) -> torch.optim.Optimizer:
    return torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5, fused=True)


def orthogonal(layer: Any, gain: float = 2**0.5) -> nn.Module:
    """[practice] This keeps the signal's size. A small gain starts the policy out even."""
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def choose_precision(args: Args) -> torch.dtype:
    if args.precision != "auto":
        return getattr(torch, args.precision)
    device = choose_device(args)  # where bfloat16 is emulated, it is slower than float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float32
    is_native = any(map(torch.cpu.get_capabilities().get, ["avx512_bf16", "amx_bf16"]))
    return torch.bfloat16 if is_native and device.type == "cpu" else torch.float32


@contextmanager
def one_thread() -> Generator[None]:
    """On a few frames, threads gain little, and on a busy machine they wait for each other."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        yield


# ---- Environments


def make_env(args: Args, noops: int = 30, **more_kwargs: Any) -> gym.Env:
    """[practice] One game under the standard protocol, which scores from other papers assume."""
    settings: Any = args.env_kwargs | more_kwargs | {"frameskip": 1}  # or some ids would skip too
    game: Any = gym.make(args.env_id, **settings)
    is_plain = game.observation_space.shape[2:] == (3,) and game.action_space.shape == ()
    require(is_plain, "it needs RGB frames and buttons; for RAM, use ppo_discrete.py and ale_py:ID")
    buttons = game.get_wrapper_attr("get_action_meanings")()
    noops = noops if buttons[0] == "NOOP" else 0  # so that games do not all start alike
    if choose_backend(args) == "native" and not game.render_mode:
        env: gym.Env = KeepScore(NativeGame(game, noops))  # auto avoids this if you edit below
    else:
        env = KeepScore(game)  # innermost, where rewards are raw and only a whole game ends
        if noops:
            env = atari_wrappers.NoopResetEnv(env, noops)
        env = atari_wrappers.MaxAndSkipEnv(env, FRAME_SKIP)  # the max catches sprites that flicker
        env = atari_wrappers.WarpFrame(env, 84, 84)
    env = atari_wrappers.EpisodicLifeEnv(env)  # a lost life ends the return, and not the game
    if buttons[1:2] == ["FIRE"]:
        env = atari_wrappers.FireResetEnv(env)
    env = atari_wrappers.ClipRewardEnv(env)  # so that one learning rate suits every game
    env = gym.wrappers.ReshapeObservation(env, (84, 84))
    env = gym.wrappers.FrameStackObservation(env, 4)  # one frame shows no motion
    # Your wrappers go here. The logged score is counted above, so it stays raw.
    return env


class KeepScore(gym.Wrapper):  # until asked: an info would lose the games that end during a reset
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.games: list[tuple[float, int, dict]] = []  # score, length, numbers in the last info

    def reset(self, **settings: Any) -> tuple:
        self.score = 0.0
        return self.env.reset(**settings)

    def step(self, action: Any) -> tuple:
        obs, reward, terminated, truncated, info = self.env.step(action)
        reward = np.asarray(reward).item()
        self.score += reward
        if terminated or truncated:
            length = int(np.ceil(info["episode_frame_number"] / FRAME_SKIP))
            numbers = {key: float(x) for key, x in info.items() if isinstance(x, Real | np.bool)}
            self.games.append((self.score, length, numbers))
        return obs, reward, terminated, truncated, info

    def pop_games(self) -> list:
        games, self.games = self.games, []
        return games


class Tidy(gym.Wrapper):  # passes on no info: Gymnasium cannot batch every kind
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        if seed is not None:  # an environment may draw from its spaces
            self.unwrapped.observation_space.seed(seed + 1)
            self.unwrapped.action_space.seed(seed + 2)
        return self.env.reset(seed=seed)[0], {}

    def step(self, action: Any) -> tuple:
        return *self.env.step(action)[:4], {}


class Workers(gym.vector.AsyncVectorEnv):
    def close_extras(self, *_: Any, **__: Any) -> None:  # Gymnasium's waits on a blocked step
        for process in self.processes:
            process.terminate()
            process.join(3)
            process.kill()


def make_envs(args: Args) -> Any:
    def make(parent: int, seed: int) -> gym.Env:
        if os.getpid() != parent:  # a worker has its own random numbers, and leaves Ctrl-C to us
            seed_everything(seed)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        np.empty((args.batch_size, 4, 84, 84, 3), np.uint8)  # will a batch fit?
        return Tidy(make_env(args))

    makers = [partial(make, os.getpid(), seed) for seed in make_seeds(args.seed, 1, args.num_envs)]
    mode = gym.vector.AutoresetMode.SAME_STEP  # the default invents a step after each episode
    if choose_backend(args) == "workers":
        context = "spawn" if torch.cuda.is_available() else None  # CUDA does not survive a fork
        context = "fork" if args.env_backend == "auto" else context  # but the games never use it
        return Workers(makers, autoreset_mode=mode, context=context)
    vector_env = NativeGames if choose_backend(args) == "native" else gym.vector.SyncVectorEnv
    return vector_env(makers, copy=False, autoreset_mode=mode)


def choose_backend(args: Any) -> str:
    if args.is_native or args.env_backend != "auto":
        return "native" if args.is_native else args.env_backend
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return "workers" if can_fork and joblib.cpu_count() >= 4 and args.num_envs > 1 else "serial"


def make_seeds(seed: int, step: int, count: int) -> list[int]:
    """With seed + i, the runs of seeds 1 and 2 would share all but one environment."""
    return (np.random.SeedSequence(seed, spawn_key=[step]).generate_state(count) // 2).tolist()


@dataclass
class Args(PPOArgs, TaskArgs):
    cuda: bool = True  # use a GPU when there is one
    device: str | None = None  # or name a torch device
    num_threads: int | None = None  # torch's CPU threads in the update; None is one for each core
    precision: Literal["auto", "float32", "bfloat16"] = "auto"  # auto is the hardware's fastest
    env_backend: Literal["auto", "serial", "workers", "native"] = "auto"  # where the games step
    torch_deterministic: bool = True  # use only repeatable cuDNN kernels
    compile: bool = False  # slower to start, faster to run
    run_dir: Path | None = None  # None is a new folder in runs/
    checkpoint_every: int = 100_000  # steps between saves; it also saves each minute
    stop_at: int | None = None  # stop at this step, keeping the whole schedule
    resume: Path | None = None  # carry on the run in this folder
    init_from: Path | None = None  # start from this checkpoint's agent
    capture_video: bool = False  # film at each --checkpoint-every, or in evaluation
    track: bool = False  # log to Weights & Biases too
    wandb_project_name: str = "ppo"  # for --track
    wandb_entity: str | None = None  # for --track
    evaluate: Path | None = None  # play this checkpoint instead of training
    eval_episodes: int = 10  # episodes to play
    eval_max_steps: int = 27_000  # cut each off after this many steps
    deterministic: bool = False  # take the likeliest action, not a sample
    render: bool = False  # watch in a window
    __slots__ = ["given", "is_native"]  # the flags that override a checkpoint's; what train chose

    def __new__(cls, *_: Any, **given: Any) -> Any:
        args: Any = super().__new__(cls)
        args.given = set(given) if len(given) < len(fields(cls)) else set()  # replace gives all
        args.is_native = False
        return args


class Iteration(NamedTuple):
    global_step: int
    agent: Agent
    kept: dict[str, Any]  # anything with a state_dict
    episodes: list[tuple[int, float, int]] = []  # the step, raw return and length of each
    infos: list[dict] = []  # the numbers in their last infos
    losses: dict[str, float] = {}
    logs: dict[str, float] = {}
    batch: Any = None  # a Batch, after an update


def average(history: list[dict]) -> dict[str, float]:  # each float() waits for a GPU, so few
    return {name: float(sum(one[name] for one in history)) / len(history) for name in history[0]}


def seed_everything(seed: int) -> None:
    random.seed(int(seed))
    np.random.seed(seed)
    torch.manual_seed(seed)


def set_up(args: Args) -> torch.device:
    seed_everything(args.seed)
    torch.set_num_threads(args.num_threads or min(torch.get_num_threads(), joblib.cpu_count()))
    torch.backends.cudnn.deterministic = args.torch_deterministic
    return choose_device(args)


def choose_device(args: Args) -> torch.device:
    has_gpu = args.cuda and torch.cuda.is_available()
    return torch.device(args.device or ("cuda" if has_gpu else "cpu"))


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise RunError(problem)


# That is all of PPO. Cut here, this still learns: for it in learn(Args()): print(it.episodes)

# ---- Training

import ast
import json
import re
import shlex
import time
import warnings
from array import array
from datetime import datetime
from importlib.util import find_spec
from io import BytesIO
from traceback import extract_tb

import filelock
import tyro
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm


class Summary(NamedTuple):
    global_step: int
    episodic_returns: list[float]
    episodic_lengths: list[int]
    losses: dict[str, float]
    run_dir: Path


def train(args: Any) -> Summary:
    """Learn in a run folder. However it ends, the last whole iteration is saved."""
    args = resolve_args(args)
    name = f"{args.env_id}__{args.exp_name}__{args.seed}__{datetime.now():%Y%m%d-%H%M%S-%f}"
    folder = args.resume or args.run_dir or Path("runs", re.sub(r"[^\w.-]", "_", name)).resolve()
    with guard(args) as stack:
        stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))  # before any reading
        is_used = {"checkpoint.pt", "best.pt", "episodes.csv"} & set(os.listdir(folder))
        require(args.resume or not is_used, f"{folder} already holds a run: --resume it")
        args.is_native = args.env_backend == "auto" and can_play_natively(args)
        iterations = stack.enter_context(closing(learn(args, yield_start=True)))
        step, agent, *_ = start = next(iterations)
        run = Run(folder, start, args, stack)
        last_step = args.total_timesteps - (args.total_timesteps - step) % args.batch_size
        stop_at = min(args.stop_at or last_step, last_step)
        say(f"{args.env_id} on {agent.device}: step {step} of {last_step}, in {folder}")
        say(f"{describe_protocol(args)}. {choose_backend(args)}, {agent.precision}")
        if args.env_backend == "auto" and not args.is_native:
            say("Not on the faster native backend, which may not play this as make_env does")
        is_watched = sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__
        bar = tqdm(initial=step, total=last_step, unit="step", disable=not is_watched)
        try:
            while run.step < stop_at:
                run.record(next(iterations))
                bar.set_postfix_str(run.describe_score(), refresh=False)
                bar.update(args.batch_size)
                is_due = run.step % args.checkpoint_every < args.batch_size or run.step >= stop_at
                if is_due or time.monotonic() > run.saved_time + 60:
                    run.save()
                if is_due and args.capture_video:
                    try:
                        evaluate(replace(args, resume=None, evaluate=folder, eval_episodes=1))
                    except Exception as error:  # no video is worth a run
                        say(f"No video: {error!r}")
                exit_if_signalled()
        finally:
            run.save()
            bar.close()
            say(f"Saved at step {run.step}, with {run.describe_score()}")
            if run.step < last_step:
                command = [sys.executable, globals().get("__file__", SCRIPT), f"--resume={folder}"]
                command += [f"--device={args.device}"] if args.device else []
                say(f"To carry on:\n{shlex.join(command)}")
    returns, lengths = run.episodes[1::3].tolist(), list(map(int, run.episodes[2::3]))
    return Summary(run.step, returns, lengths, run.latest["losses"], folder)


class Run:
    """A run's folder: its episodes, curves and checkpoints."""

    def __init__(self, folder: Path, start: Iteration, args: Args, stack: ExitStack) -> None:
        self.folder, self.identity, self.args = folder, folder.stat(), args
        self.step = self.first_step = start.global_step
        self.first_time = time.monotonic()
        self.latest = self.peak = snapshot(start, describe_run(start, args))
        for name in find_unsaved(self.latest["settings"] | self.latest["kept"]):
            say(f"Warning: a checkpoint cannot hold {name}")
        for name in ("best.pt", "peak.pt"):
            with suppress(RunError):
                self.peak = max(load_checkpoint(folder / name), self.peak, key=rank)
        self.episodes, self.unwritten = read_episodes(folder, self.latest["num_episodes"]), ""
        self.latest["num_episodes"] = len(self.episodes) // 3  # fewer, if it was moved alone
        self.writer = stack.enter_context(SummaryWriter(str(folder), purge_step=self.step + 1))
        if args.track:
            import wandb

            where: dict = {"entity": args.wandb_entity, "project": args.wandb_project_name}
            what = {"id": self.latest["run_id"], "config": self.latest["settings"]}
            self.tracker = wandb.init(**where, **what, dir=folder, name=folder.name, resume="allow")
            self.tracker.define_metric("*", step_metric="global_step")
            stack.push(lambda failure, *_: self.tracker.finish(exit_code=1 if failure else 0))
        self.save()

    def check_folder(self) -> None:  # another run may have taken its name
        require(os.path.samestat(self.folder.stat(), self.identity), f"{self.folder} has moved")

    def record(self, iteration: Iteration) -> None:
        latest, step = snapshot(iteration, self.latest), iteration.global_step
        rates = latest["settings"]["learning_rate"], latest["rates"][0][1]
        require(self.args.learning_rate in rates, 'learning_rate is read once: set group["lr"]')
        self.check_folder()
        for (end, score, length), info in zip(iteration.episodes, iteration.infos, strict=True):
            self.episodes.extend([end, score, length])
            self.unwritten += f"{end},{score},{length}\n"
            charts = {"charts/episodic_return": score, "charts/episodic_length": length}
            self.plot(end, "info", info, charts)
        speed = (step - self.first_step) / (time.monotonic() - self.first_time)
        explained = 1 - iteration.batch.advantages.var() / iteration.batch.returns.var()
        charts = {"charts/SPS": speed, "losses/explained_variance": explained}
        self.plot(step, "losses", iteration.losses, iteration.logs | charts)
        self.writer.flush()
        with suppress(PermissionError), (self.folder / "episodes.csv").open("a") as file:
            file.write(self.unwritten)  # on Windows, rows wait while a spreadsheet holds the file
            self.unwritten = ""
        self.latest, self.step = latest, step
        if iteration.episodes:
            self.peak = max(latest, self.peak, key=rank)

    def plot(self, step: int, group: str, grouped: dict, others: dict) -> None:
        numbers = {f"{group}/{name}": value for name, value in grouped.items()} | others
        for tag, value in numbers.items():
            self.writer.add_scalar(tag, float(value), step)
        if self.args.track:
            self.tracker.log(numbers | {"global_step": step})

    def describe_score(self) -> str:
        if not self.episodes:
            return f"no episode ended in {self.step // self.args.num_envs} steps per environment"
        ends, returns, _ = np.reshape(self.episodes[-300:], (-1, 3)).T  # the last 100
        score = returns[ends >= ends[-1] - self.step / 8].mean()  # older ones say little of now
        return f"a mean return of {score:g} up to step {ends[-1]:.0f}"

    def save(self) -> None:
        self.check_folder()
        ends, _, lengths = np.reshape(self.episodes[-300:], (-1, 3)).T
        is_stuck = len(ends) and self.step > ends[-1] + 2 * lengths.max() * self.args.num_envs
        best = self.peak if is_stuck or leads(self.peak, self.latest) else self.latest
        for name, state in [("peak", self.peak), ("best", best), ("checkpoint", self.latest)]:
            torch.save(state, data := BytesIO())  # to a file, it would not say that a disk is full
            with (self.folder / f".{name}.pt.tmp").open("wb") as file:
                file.write(data.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            try:  # in one move, so that a kill leaves the old file
                os.replace(file.name, self.folder / f"{name}.pt")
            except PermissionError:
                say(f"Warning: {name}.pt is in use, so the newer one is {file.name}")
        if self.unwritten:
            say("Warning: episodes.csv is in use, and lacks the latest episodes")
        self.saved_time = time.monotonic()


def describe_protocol(args: Args) -> str:
    with make_env(replace(args, env_backend="serial")) as env:
        sticky = env.get_wrapper_attr("ale").getFloat("repeat_action_probability")
    return f"Protocol: {', '.join(list_layers(env))}, sticky actions {sticky:g}"


def list_layers(env: gym.Env) -> list[str]:
    return re.findall(r"<(\w+)(?=<)", str(env))[::-1]


def read_episodes(folder: Path, count: int) -> array:
    """Three numbers for each. Those past the count, which a killed run leaves, are dropped."""
    table, episodes = folder / "episodes.csv", array("d")
    with explain(ValueError, f"{table} is not as the run wrote it"), table.open("a+b") as file:
        file.seek(0)
        line = file.readline()
        for line in islice(file, count):
            end, score, length = line.split(b",")
            episodes.extend([int(end), float(score), int(length)])
        file.truncate()
        if not line.endswith(b"\n"):
            file.write(b"\n" if line else b"global_step,episodic_return,episodic_length\n")
    return episodes


@contextmanager
def guard(args: Args) -> Generator[ExitStack]:
    """Gives the caller's random numbers back, and explains a task that cannot be made."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(gpus), ExitStack() as stack:
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())
            yield stack
    except Exception as error:
        name_the_cause(error, args)
        raise  # a bug in your own code keeps its traceback


def name_the_cause(error: Exception, args: Args) -> None:
    calls = {frame.name for frame in extract_tb(error.__traceback__)}
    is_typo = isinstance(error, ModuleNotFoundError) or "unexpected keyword" in str(error)
    if "argument 'frameskip'" in str(error):
        raise RunError(f"{args.env_id} needs ppo_discrete.py or ppo_continuous_beta.py") from error
    if "make_env" in calls and (is_typo or (args.env_kwargs and ":" not in args.env_id)):
        raise RunError(f"cannot make {args.env_id} as it was given: {error}") from error
    if isinstance(error, MemoryError) or "allocate memory" in str(error):
        raise RunError(f"lower --num-envs, --num-steps or a size: {error}") from error
    if isinstance(error, OSError | ImportError) and not calls & {"learn", "make_env", "play"}:
        raise RunError(str(error)) from error


@contextmanager
def explain(errors: Any, problem: str) -> Generator[None]:
    try:
        yield
    except errors as error:
        raise RunError(f"{problem}: {' '.join(str(error).split()):.300}".rstrip(": ")) from error


def say(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    with suppress(OSError):  # the terminal may have closed
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


# ---- Native games

STANDARD = """AtariEnv PassiveEnvChecker OrderEnforcing KeepScore NoopResetEnv MaxAndSkipEnv
WarpFrame EpisodicLifeEnv FireResetEnv ClipRewardEnv ReshapeObservation FrameStackObservation"""


def can_play_natively(args: Args) -> bool:
    """It is the fastest, but stands in for wrappers: they must be unedited, and look the same."""

    def watch(backend: Any) -> np.ndarray:  # without chance, which each draws in its own way
        env: Any = make_env(replace(args, env_backend=backend), 0, repeat_action_probability=0)
        env.reset(seed=0)
        actions = np.random.default_rng(0).integers(env.action_space.n, size=150)
        return np.array([env.step(action)[0] for action in actions])

    if args.resume and load_checkpoint(args.resume).get("setup", {}).get("backend") != "native":
        return False
    with suppress(Exception), make_env(args) as env:  # ale-py refuses some settings
        layers, noops = {*list_layers(env), "FireResetEnv"}, env.get_wrapper_attr("noop_max")
        if layers == set(STANDARD.split()) and noops == 30:
            return np.array_equal(watch("native"), watch("serial"))
    return False


class NativeGame(gym.Env):
    """A game on a thread of ale-py's. Its lives, FIRE and clipping differ, so ours are used."""

    def __init__(self, game: Any, noops: int) -> None:
        settings = {key: x for key, x in game.spec.kwargs.items() if key != "obs_type"}
        settings |= dict(frameskip=FRAME_SKIP, noop_max=noops, stack_num=1, use_fire_reset=False)
        settings |= dict(num_envs=1, num_threads=1, reward_clipping=False)
        self.game = ale_py.AtariVectorEnv(**settings)
        self.observation_space = spaces.Box(0, 255, (84, 84, 1), np.uint8)
        self.action_space, self.sent = game.action_space, None
        self.get_action_meanings = game.get_wrapper_attr("get_action_meanings")().copy
        self.ale = self  # EpisodicLifeEnv asks for ale.lives()

    def lives(self) -> int:
        return self.info["lives"][0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        obs, self.info = self.game.reset(seed=seed)
        return obs.reshape(84, 84, 1), {}

    def send(self, action: Any) -> None:
        is_safe = self.sent is None and action in self.action_space  # or ale-py would hang
        require(is_safe, f"native games cannot take the action {action}: does a wrapper change it?")
        self.game.send(np.array([action]))
        self.sent = action

    def step(self, action: Any) -> tuple:
        if action != self.sent:
            self.send(action)
        obs, reward, terminated, truncated, self.info = self.game.recv()
        self.sent = None
        frames = {"episode_frame_number": self.info["episode_frame_number"][0]}
        return obs.reshape(84, 84, 1), reward[0], terminated[0], truncated[0], frames


class NativeGames(gym.vector.SyncVectorEnv):
    def step(self, actions: Any) -> Any:
        for env, action in zip(self.envs, actions, strict=True):  # start all before waiting for one
            env.get_wrapper_attr("send")(action)
        return super().step(actions)


# ---- Checkpoints

FORMAT = 5


def describe_run(start: Iteration, args: Args) -> dict:
    """What a checkpoint holds before the first snapshot."""
    fresh = {"run_id": os.urandom(16).hex(), "num_episodes": 0, "recent_returns": [], "losses": {}}
    saved = load_checkpoint(args.resume) if args.resume else fresh
    one_call = {"device", "run_dir", "stop_at", "resume", "init_from", "evaluate", "render"}
    one_call |= {"eval_episodes", "eval_max_steps", "deterministic"}
    settings = {name: value for name, value in vars(args).items() if name not in one_call}
    agent, backend = start.agent, choose_backend(args)
    precision = str(agent.precision).removeprefix("torch.")
    return {name: saved[name] for name in fresh} | {
        "format_version": FORMAT,
        "script": SCRIPT,
        "settings": to_plain(settings, arrays=False),
        "setup": {"precision": precision, "backend": backend, "device": agent.device.type},
        "spaces": describe_spaces(agent),
        "layers": str(agent),
        "optimizer_name": type(start.kept["optimizer"]).__name__,
    }


def snapshot(iteration: Iteration, previous: dict) -> dict:
    """A checkpoint: a copy of all that a resume needs."""
    step, scores = iteration.global_step, [score for _, score, _ in iteration.episodes]
    weights = nn.utils.get_total_norm(iteration.agent.parameters()).item()
    for name, value in {"reward": scores, **iteration.losses, "weight norm": weights}.items():
        require(np.isfinite(value).all(), f"the {name} is NaN or infinite at step {step}")
    kept = to_plain({name: part.state_dict() for name, part in iteration.kept.items()})
    optimizer = kept.pop("optimizer")
    return previous | {
        "agent": kept.pop("agent"),
        "optimizer": optimizer["state"],
        "rates": [(group["initial_lr"], group["lr"]) for group in optimizer["param_groups"]],
        "kept": kept,
        "torch_rng": torch.get_rng_state(),
        "global_step": step,
        "num_episodes": previous["num_episodes"] + len(scores),
        "recent_returns": (previous["recent_returns"] + scores)[-100:],
        "losses": iteration.losses or previous["losses"],
    }


def to_plain(value: Any, arrays: bool = True) -> Any:
    """A copy in CPU tensors and plain Python, which is all that safe loading takes."""
    if isinstance(value, Tensor):
        return value.to("cpu", copy=True)
    if isinstance(value, np.generic) or (arrays and isinstance(value, np.ndarray)):
        return to_plain(value.tolist())
    if isinstance(value, dict):
        return {to_plain(key): to_plain(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [to_plain(item, arrays) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if type(value) in (bool, int, float, str, type(None)):
        return value
    return str(value) if isinstance(value, Path) else f"<unsaved {type(value).__name__}>"


def find_unsaved(settings: dict) -> list[str]:
    inner = {f"env_kwargs {key}": value for key, value in settings["env_kwargs"].items()}
    values = settings | {"env_kwargs": None} | inner
    return [name for name, value in values.items() if "<unsaved " in repr(value)]


def rank(checkpoint: dict) -> tuple:
    returns = checkpoint["recent_returns"]
    return len(returns), np.mean(returns or 0)  # a fuller window wins, so that early luck cannot


def leads(peak: dict, latest: dict) -> bool:
    """By four standard errors, or because a kill came between the files."""
    then, now = peak["recent_returns"], latest["recent_returns"]
    if len(then) == len(now) > 1:
        return np.mean(then) - np.mean(now) > 4 * np.sqrt((np.var(then) + np.var(now)) / len(now))
    return len(then) > len(now)


def load_checkpoint(path: Path) -> dict:
    try:
        saved = torch.load(path / "checkpoint.pt" if path.is_dir() else path, weights_only=True)
        version, script, settings = saved["format_version"], saved["script"], saved["settings"]
    except Exception as error:  # torch's own message advises unsafe loading
        raise RunError(f"{path} is missing, damaged or not a checkpoint") from error
    require(script == SCRIPT and version <= FORMAT, f"{path} has format {version} of {script}.py")
    settings.pop("plain", None)
    if version == 1:  # Adam's state was flat: for each group the means, the squares, the steps
        lists = [list(part) for _, part in groupby(saved["optimizer"], lambda one: one.ndim > 0)]
        states = []
        for sums, steps in zip(lists[::2], lists[1::2], strict=True):
            for i, step in enumerate(steps):
                states.append(dict(exp_avg=sums[i], exp_avg_sq=sums[len(steps) + i], step=step))
        saved.update(optimizer=dict(enumerate(states)), optimizer_name="Adam")
    if "max_episode_steps" in (game := settings["env_kwargs"]):  # it counted frames
        game["max_num_frames_per_episode"] = game.pop("max_episode_steps")
    return {"kept": {}, "rates": []} | saved | {"format_version": FORMAT}


def restore(kept: dict, args: Any) -> int:
    """Load the checkpoint's agent, and on a resume the rest. Returns the step to go on from."""
    saved = load_checkpoint(args.evaluate or args.resume or args.init_from)
    agent, task = kept["agent"], saved["settings"]["env_id"]
    found = describe_spaces(agent)
    with explain(Exception, f"an agent for {task} does not fit {args.env_id}"):
        require(saved.get("spaces", found) == found, f"it has {saved.get('spaces')}, not {found}")
        agent.load_state_dict(saved["agent"])
    if task != args.env_id:
        say(f"The agent was trained on {task}, and now plays {args.env_id}")
    if saved.get("layers", str(agent)) != str(agent):
        say(f"Warning: the network differs from the one that was trained: {saved['layers']}")
    if args.evaluate or args.init_from:
        return saved["global_step"] if args.evaluate else 0
    optimizer = kept["optimizer"]
    lost = {saved["optimizer_name"], *saved["kept"]} - {type(optimizer).__name__, *kept}
    require(not lost, f"this script would lose the run's {lost}: resume with its own")
    for name, state in saved["kept"].items():
        kept[name].load_state_dict(state)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": saved["optimizer"]})
    for group, (initial, latest) in zip(optimizer.param_groups, saved["rates"], strict=False):
        if group["initial_lr"] == initial and not saved["settings"]["anneal_lr"]:
            group["lr"] = latest  # the reader's own schedule goes on
    seed_everything(make_seeds(args.seed, saved["global_step"], 1)[0])
    torch.set_rng_state(saved["torch_rng"])
    return saved["global_step"]


def describe_spaces(agent: Agent) -> dict[str, str]:
    shape, count = list(agent.observation_space.shape), agent.action_space.n
    return {"observations": f"Box(shape={shape})", "actions": f"Discrete(n={count})"}


# ---- Evaluating


def load_agent(path: str | Path, device: str = "cpu", **settings: Any) -> tuple[Agent, Args]:
    """A saved agent, ready for agent.predict(obs), and its settings, ready for make_env(args)."""
    args = resolve_args(Args(evaluate=Path(path), device=device, **settings))
    with guard(args), make_env(args) as env:
        agent = Agent(env.observation_space, env.action_space, args)
    restore({"agent": agent}, args)
    return agent.to(device).eval(), replace(args, evaluate=None)


def evaluate(args: Any) -> list[float]:
    """Play the checkpoint args.evaluate, print its score, and return each episode's."""
    args, results = resolve_args(args), []
    folder = args.run_dir or (args.evaluate if args.evaluate.is_dir() else args.evaluate.parent)
    mode = "deterministic" if args.deterministic else "sampled"
    drawing: dict = {"render_mode": "rgb_array"} if args.capture_video else {}
    drawing |= {"render_mode": "human"} if args.render else {}
    with guard(args) as stack:
        device = set_up(args)
        stack.enter_context(one_thread())
        env = stack.enter_context(Tidy(make_env(args, **drawing)))
        agent = Agent(env.observation_space, env.action_space, args).to(device).eval()
        step = restore({"agent": agent}, args)
        for number, seed in enumerate(make_seeds(args.seed, 2, args.eval_episodes), 1):
            path = folder / f"videos/eval-{step:09d}-{mode}-seed{args.seed}-{number}.mp4"
            with (
                open_video(path, 60 / FRAME_SKIP) if args.capture_video else nullcontext() as video
            ):
                results.append(play(env, agent, args, seed, video))
    returns, capped, infos = zip(*results, strict=True)
    score = f"mean return {np.mean(returns):g}, standard deviation {np.std(returns):g}"
    say(f"{args.env_id} at step {step}: {score}, over {len(returns)} episodes with {mode} actions")
    for name in {"is_success", "success"} & set().union(*infos):
        say(f"Success rate: {np.mean([bool(info.get(name)) for info in infos]):.0%}")
    if any(capped):
        say(f"{sum(capped)} of them were cut off at a cap; see --eval-max-steps")
    return list(returns)


def play(env: Any, agent: Agent, args: Args, seed: int, video: Any = None) -> tuple:
    """A whole game's raw score, whether a cap ended it, and the numbers in its last info."""
    rng = None if args.deterministic else np.random.default_rng([seed, 1])
    env.set_wrapper_attr("was_real_done", True)  # or EpisodicLifeEnv would go on with the last game
    obs, _ = env.reset(seed=seed)
    for _ in range(args.eval_max_steps):
        exit_if_signalled()
        if video:
            video.append_data(env.render())
        obs, _, terminated, truncated, _ = env.step(agent.predict(obs, rng))
        if terminated or truncated:
            obs, _ = env.reset()  # after a lost life the game goes on
        for score, _, numbers in env.get_wrapper_attr("pop_games")():
            return score, truncated, numbers
    return env.get_wrapper_attr("score"), True, {}


@contextmanager
def open_video(path: Path, fps: float) -> Generator[Any]:
    import imageio.v2 as imageio

    with explain((OSError, RuntimeError), f"the video {path} failed"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with imageio.get_writer(path, fps=fps, macro_block_size=2) as video:
            yield video


# ---- The command line


def resolve_args(args: Any) -> Args:
    """A checked copy. Where a checkpoint is named, it fills in the settings that were not given."""
    given = {name: getattr(args, name) for name in args.given | find_changes(args, vars(Args()))}
    for name in given.keys() & {"run_dir", "resume", "evaluate", "init_from"}:
        given[name] = given[name] and Path(given[name]).expanduser().resolve()  # in case of a chdir
    args = type(args)(**given)
    if args.resume and args.resume.name == "checkpoint.pt":
        args.resume = args.resume.parent
    if source := args.evaluate or args.resume or args.init_from:
        inherit(args, load_checkpoint(source), source)
    check_args(args)
    return args


def find_changes(args: Args, settings: dict) -> set[str]:
    now = to_plain(vars(args), arrays=False)
    return {name for name in settings if repr(now.get(name)) != repr(settings[name])}


def inherit(args: Any, checkpoint: dict, source: Path) -> None:
    saved, task = checkpoint["settings"], set(vars(TaskArgs()))
    package, *rest = re.split("[.:]", saved["env_id"])
    if rest and "env_id" not in args.given and package not in sys.modules:  # it will be imported
        for root in getattr(find_spec(package), "submodule_search_locations", None) or ():
            problem = f"{package} came with the checkpoint: if you trust it, give --env-id"
            require(not source.is_relative_to(Path(root).resolve()), problem)
    names = task - {"seed", "exp_name"} if args.init_from else set(vars(args))
    names -= {"cuda", "env_backend", "capture_video"} if args.evaluate else set()
    for flag in fields(args):
        if flag.name in names & saved.keys() - args.given:
            value = saved[flag.name]
            setattr(args, flag.name, Path(value) if value and "Path" in flag.type else value)
    if args.env_id == saved["env_id"]:
        args.env_kwargs = saved["env_kwargs"] | args.env_kwargs
    refuse(find_unsaved(vars(args)), "could not be saved: pass it again")
    free = set() if args.resume else {"env_id", "env_kwargs", "exp_name", "seed"}
    for name in find_changes(args, saved) & task - free:
        refuse([name], f"cannot change from the checkpoint's {saved[name]} to {vars(args)[name]}")
    if args.resume:
        refuse(saved.keys() - vars(args), "would be lost: resume with the script that has it")
        step = checkpoint["global_step"]
        require(args.total_timesteps >= step, f"--total-timesteps is less than the run's {step}")


def refuse(flags: Any, reason: str) -> None:
    if flags:
        raise RunError(f"--{min(flags).replace('_', '-')} {reason}")


def check_args(args: Args) -> None:
    def check(flags: str, holds: Callable, reason: str) -> None:
        values = {name: getattr(args, name) for name in flags.split()}
        refuse([name for name, x in values.items() if x is not None and not holds(x)], reason)

    positive = "num_envs num_steps num_minibatches update_epochs num_threads checkpoint_every "
    positive += "stop_at eval_max_steps clip_coef max_grad_norm target_kl"
    check(positive, lambda x: x > 0, "must be above 0")
    check("learning_rate ent_coef vf_coef", lambda x: 0 <= x < np.inf, "must be finite, 0 or more")
    check("seed", lambda x: 0 <= x < 2**32, "must be from 0 to 2**32 - 1")
    check("eval_episodes", lambda x: 0 < x <= 10**6, "must be from 1 to a million")
    check("eval_episodes", lambda x: args.evaluate or x == Args.eval_episodes, "needs --evaluate")
    check("env_id", re.compile(r"(\w[^:]*:)?[^:]+").fullmatch, "must be like module:Name-v0")
    check("gamma gae_lambda", lambda x: 0 <= x <= 1, "must be from 0 to 1")
    check("env_backend", lambda x: x in ("auto", "serial", "workers", "native"), "is unknown")
    check("precision", lambda x: x in ("auto", "float32", "bfloat16"), "is unknown")
    check("resume", Path.is_dir, "takes a run's folder")
    check("run_dir", lambda x: args.resume in (None, x), "cannot go with --resume")
    check("init_from", lambda _: not args.resume, "cannot go with --resume")
    size = args.batch_size
    check("total_timesteps", lambda x: x >= size, f"is less than the batch of {size}")
    check("num_minibatches", lambda x: size % x == 0 and x < size, f"cannot split {size} samples")
    with explain(Exception, f"--device {args.device} cannot be used"):
        torch.zeros(1, device=args.device).cpu()
    require(args.env_kwargs.get("frameskip", 1) == 1, "--env-kwargs cannot set frameskip")
    advice = "max_episode_steps would count frames: use max_num_frames_per_episode"
    require("max_episode_steps" not in args.env_kwargs, advice)
    has_display = sys.platform != "linux" or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")
    can_render = args.evaluate and has_display and not args.capture_video
    require(can_render or not args.render, "--render needs --evaluate, a display and no video")
    if args.capture_video:  # find out now, not hours in
        has_encoder = find_spec("imageio") and find_spec("imageio_ffmpeg")
        require(has_encoder, "--capture-video needs `pip install imageio imageio-ffmpeg`")
        with guard(args) as stack, explain(Exception, f"{args.env_id} cannot be filmed"):
            env = stack.enter_context(make_env(args, render_mode="rgb_array"))
            env.reset()
            env.render()


def literal_rule(flag: Any) -> Any:
    """Reads a dict or a whole number as JSON or Python spells it: 1e6 and {'on': True} will do."""

    def read(words: list[str]) -> Any:
        for parse in (int, json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, OverflowError):
                if flag.type(value := parse(words[0])) == value:
                    return flag.type(value)
        raise ValueError(f"{words[0]} is not {names[flag.type]}")

    names = {int: "a whole number", dict: 'like {"size": 5}'}
    if flag.type in names:
        spec, name = tyro.constructors.PrimitiveConstructorSpec, flag.type.__name__.upper()
        return spec(1, name, read, lambda _: True, lambda value: [str(value)])


def parse_args(argv: list[str]) -> Args:
    switches = [flag.name for flag in fields(Args) if flag.type == "bool"] + ["save_model"]
    words: list[str] = []
    for word in argv:  # `--cuda False` and `--cuda=False` become `--no-cuda`
        words += word.split("=", 1) if get_flag_name(word) in switches else [word]
        if words[-1].lower() in ("true", "false") and get_flag_name(words[-2:][0]) in switches:
            is_on, flag = words.pop().lower() == "true", words.pop()
            words.append(flag if is_on else f"--no-{flag[2:]}")
    words = [word for word in words if word != "--save-model"]  # it always saves
    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(literal_rule)
    args: Any = tyro.cli(Args, args=words, description=__doc__, registry=registry)
    args.given = set(map(get_flag_name, words)) & vars(args).keys()
    return args


def get_flag_name(word: str) -> str:
    flag = re.match(r"--(no[-_])?([\w-]+)", word)
    return flag[2].replace("-", "_") if flag else ""


signals: list[tuple[int, float]] = []  # each that has asked us to stop, and when


def stop(number: int, _frame: Any) -> None:
    signals.append((number, time.monotonic()))
    if len(signals) == 1 or time.monotonic() > signals[0][1] + 10:  # or it would cut the save short
        exit_if_signalled()


def exit_if_signalled() -> None:  # the loops ask too, since an environment may swallow the exit
    if signals:
        sys.exit(128 + signals[0][0])


def main(argv: list[str] | None = None) -> None:
    args = parse_args(sys.argv[1:] if argv is None else argv)
    sys.path.append(os.getcwd())  # where --env-id module:Name-v0 expects the module
    warnings.filterwarnings("ignore", "(?s).*gymnasium.error.Error")  # a worker's, printed below
    signals.clear()
    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # by nohup
        signal.signal(signal.SIGHUP, stop)
    try:
        if args.evaluate:
            evaluate(args)
        else:
            train(args)
    except RunError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__" and "get_ipython" not in globals():  # in a notebook, it only defines
    main()

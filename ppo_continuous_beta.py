# /// script
# requires-python = ">=3.11"
# dependencies = ["filelock>=3.12", "gymnasium>=1.4", "numpy>=2.0", "tensorboard>=2.20", "torch>=2.11",
#     "tqdm>=4.66", "tyro>=1.0"]
# ///
"""PPO for bounded continuous actions: python ppo_continuous_beta.py --env-id HalfCheetah-v5

Equation numbers are those of Schulman et al. 2017, arxiv.org/abs/1707.06347. [practice] marks what the paper lacks.
The Beta policy is from Chou et al. 2017, proceedings.mlr.press/v70/chou17a.html.
Shapes: T steps, N environments, B samples, K dimensions of an action.
"""

import ast
import json
import os
import random
import re
import shlex
import signal
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import cache, partial
from importlib.util import find_spec
from io import BytesIO
from itertools import groupby, pairwise
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import filelock
import gymnasium as gym
import numpy as np
import torch
import tyro
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Beta, Distribution, Independent
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "ppo_continuous_beta"


@dataclass
class TaskArgs:
    """What is learnt, and by which network. Fixed for the life of a run."""

    env_id: str = "Pendulum-v1"  # a Gymnasium id, or module:Name-v0 for your own
    env_kwargs: dict = field(default_factory=dict)  # passed to the environment
    exp_name: str = SCRIPT  # a label for the run's folder
    seed: int = 1  # repeats exactly on a CPU
    hidden_sizes: tuple[int, ...] = (64, 64)  # widths of the hidden layers
    policy_bias: float = 1.5  # a larger one starts out exploring nearer the middle
    concentration_power: float = 1.5  # a larger one lets the noise shrink sooner
    norm_obs: bool = True  # standardise observations, and brighten dim images
    norm_reward: bool = True  # divide rewards by the size of the return
    conv: bool = True  # read images with a convolution
    frame_stack: int = 1  # for images: frames that the agent sees
    action_repeat: int = 1  # for images: environment steps in an agent step
    greyscale: bool | None = False  # for images: average the channels; None does so for RGB


@dataclass
class PPOArgs:
    total_timesteps: int = 1_000_000  # rounded down to whole batches
    learning_rate: float = 1e-3  # Adam's step size
    value_learning_rate: float | None = None  # the critic's, if it differs
    anneal_lr: bool = True  # lower the rate linearly to zero
    num_envs: int = 16  # environments stepped side by side (N)
    num_steps: int = 128  # steps of each in a batch (T)
    num_minibatches: int = 8  # gradient steps in an epoch
    update_epochs: int = 10  # passes over each batch
    gamma: float = 0.993  # the discount
    gae_lambda: float = 0.9  # 0 trusts the critic, 1 trusts the rewards
    norm_adv: bool = True  # standardise advantages in each minibatch
    clip_coef: float = 0.2  # how far the probability ratio may leave 1
    clip_vloss: bool = False  # clip the value's change by as much
    ent_coef: float = 0.0  # weight of the entropy bonus
    vf_coef: float = 0.5  # weight of the value loss
    max_grad_norm: float = 0.5  # longer gradients are scaled down to this
    target_kl: float | None = None  # end an update at a KL above this


@dataclass
class RunArgs:
    cuda: bool = True  # use a GPU when there is one
    device: str | None = None  # or name a torch device
    num_threads: int | None = 1  # torch's CPU threads
    env_backend: Literal["serial", "workers"] = "serial"  # workers suit slow simulators
    torch_deterministic: bool = True  # use only cuDNN's repeatable kernels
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


@dataclass
class EvalArgs:
    evaluate: Path | None = None  # play this checkpoint instead of training
    eval_episodes: int = 10  # episodes to play
    eval_max_steps: int = 10_000  # cut each off after this many steps
    deterministic: bool = False  # take the policy's mean, not a sample
    render: bool = False  # watch in a window


@dataclass
class Args(EvalArgs, RunArgs, PPOArgs, TaskArgs):
    def __new__(cls, *_: Any, **keywords: Any) -> Any:
        """What is given overrides a checkpoint's settings. All at once is dataclasses.replace, which means none."""
        args: Any = super().__new__(cls)
        args.given = set(keywords) if len(keywords) < len(fields(cls)) else set()
        return args

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.num_steps


class RunError(Exception):
    """A fault that the user can put right."""


@contextmanager
def explain(errors: Any, problem: str) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise RunError(f"{problem}: {' '.join(str(error).split()):.300}") from error


def check_finite(value: Any, name: str, step: int) -> None:
    if not np.isfinite(value).all():
        raise RunError(f"the {name} is NaN or infinite at step {step}")


# ---- Environments


def make_env(args: Args, render_mode: str | None = None) -> gym.Env:
    env = make_bare_env(args.env_id, args.env_kwargs | ({"render_mode": render_mode} if render_mode else {}))
    if args.conv and is_image(env.observation_space):
        env = stack_frames(env, args)
    elif (args.frame_stack, args.action_repeat) != (1, 1):
        raise RunError("--frame-stack and --action-repeat are for images")
    env = gym.wrappers.RecordEpisodeStatistics(env, stats_key="ppo_totals")
    # Your wrappers go here. The logged score is counted above, so it stays raw.
    check_spaces(env)
    return env


def make_bare_env(env_id: str, settings: dict) -> gym.Env:
    try:
        return gym.make(env_id, **settings)
    except Exception as error:
        if re.match(r"ALE/|\w+NoFrameskip", env_id):
            raise RunError("Atari games need ppo_atari.py") from error
        bad_argument = settings and (":" not in env_id or "unexpected keyword" in str(error))
        if bad_argument or isinstance(error, gym.error.Error | ModuleNotFoundError):
            raise RunError(f"cannot make {env_id} with {settings}: {error}") from error
        raise  # a bug in your own module keeps its traceback


def stack_frames(env: Any, args: Args) -> gym.Env:
    """[practice] One frame shows no motion, and neighbours differ little."""
    shape = env.observation_space.shape
    env = gym.wrappers.RepeatAction(env, args.action_repeat)
    env.metadata = env.metadata | {"render_fps": env.metadata.get("render_fps", 30) / args.action_repeat}
    if args.greyscale or (args.greyscale is None and shape[-1] == 3):
        axis = -1 if shape[-1] <= shape[-3] else -3
        grey = spaces.Box(0, 255, np.delete(shape, axis).tolist(), np.uint8)
        env = gym.wrappers.TransformObservation(env, lambda image: image.mean(axis).astype(np.uint8), grey)
    env = gym.wrappers.TransformObservation(env, np.copy, None)  # an environment may redraw one array
    return gym.wrappers.FrameStackObservation(env, args.frame_stack)


def check_spaces(env: gym.Env) -> None:
    space = env.action_space
    if not isinstance(space, spaces.Box) or space.low.dtype.kind != "f":
        raise RunError(f"{space} is not a Box of floats: use ppo_discrete.py or recipes/mixed-actions.diff")
    if unbounded := np.flatnonzero(np.maximum(-space.low, space.high).astype(float) > 1e30).tolist():
        raise RunError(f"a Beta policy needs bounds: give the actions' useful range in dimensions {unbounded}")
    for key, part in get_parts(env.observation_space) or [("obs", env.observation_space)]:
        with explain(Exception, f"{key!r} has no fixed size; drop it in make_env with gym.wrappers.FilterObservation"):
            spaces.flatdim(part)


def get_parts(space: Any) -> list[tuple]:
    parts = getattr(space, "spaces", ())
    return list(parts.items() if isinstance(parts, dict) else enumerate(parts))


def is_image(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.low.ndim > 2 and space.high.min() == 255


def flatten(space: Any, obs: Any) -> Any:
    """An observation as a vector, or a batch of them as rows."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        if isinstance(obs, list) and isinstance(obs[0], dict | tuple):
            return np.array([flatten(space, one) for one in obs])
        return np.concatenate([flatten(part, obs[key]) for key, part in get_parts(space)], -1)
    if space.shape is not None and np.ndim(obs) > len(space.shape):
        return np.array([flatten(space, one) for one in obs])
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and np.asarray(obs, space.dtype) not in space:
        raise RunError(f"the observation {obs} is not in {space}")
    return spaces.flatten(space, obs)


class Tidy(gym.Wrapper):
    """Passes on only what is logged of an info: Gymnasium cannot batch every kind of value."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        if seed is not None:  # an environment may draw from its spaces
            self.unwrapped.observation_space.seed(seed + 1)
            self.unwrapped.action_space.seed(seed + 2)
        return self.env.reset(seed=seed)[0], {}

    def step(self, action: Any) -> tuple:
        obs, reward, terminated, truncated, info = self.env.step(action)
        logged = {}
        if terminated or truncated:
            score, length = map(self.get_wrapper_attr, ("episode_returns", "episode_lengths"))
            numbers = {key: float(value) for key, value in info.items() if isinstance(value, Real | np.bool)}
            logged["episode"] = (np.asarray(score).item(), length, numbers)
        return obs, np.asarray(reward).item(), terminated, truncated, logged


class Workers(gym.vector.AsyncVectorEnv):
    def close_extras(self, *_: Any, **__: Any) -> None:  # Gymnasium's waits for ever on a blocked step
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
        env = Tidy(make_env(args))
        space = env.observation_space
        env.set_wrapper_attr("whole_space", space)
        return gym.wrappers.TransformObservation(env, partial(flatten, space), spaces.flatten_space(space))

    makers = [partial(make, os.getpid(), seed) for seed in make_env_seeds(args.seed, 1, args.num_envs)]
    mode = gym.vector.AutoresetMode.SAME_STEP  # the default adds an invented step after each episode
    if args.env_backend == "workers":  # CUDA does not survive a fork
        return Workers(makers, autoreset_mode=mode, context="spawn" if torch.cuda.is_available() else None)
    return gym.vector.SyncVectorEnv(makers, copy=False, autoreset_mode=mode)


def make_env_seeds(seed: int, step: int, count: int) -> list[int]:
    """With seed + i, the runs of seeds 1 and 2 would share all but one environment."""
    return (np.random.SeedSequence(seed, spawn_key=[step]).generate_state(count) >> 1).tolist()


def seed_everything(seed: int) -> np.random.Generator:
    random.seed(int(seed))
    np.random.seed(seed)
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


# ---- The agent


class Agent(nn.Module):
    def __init__(self, observation_space: Any, action_space: Any, args: Args) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.pixels = args.conv and is_image(observation_space)
        self.norm_obs = args.norm_obs and not self.pixels
        self.power = args.concentration_power
        self.statistics: Any = nn.ModuleDict({"obs": Moments(), "return": Moments()})
        self.trunk = conv_trunk(observation_space.shape, args.norm_obs) if self.pixels else nn.Sequential()
        self.low, self.high = action_space.low.astype(float).ravel(), action_space.high.astype(float).ravel()
        sizes = [self.trunk(torch.zeros(1, spaces.flatdim(observation_space))).shape[1], *args.hidden_sizes]
        policy_head = orthogonal(nn.Linear(sizes[-1], 2 * len(self.low)), 0.01, args.policy_bias)
        self.actor = nn.Sequential(*hidden_layers(sizes), policy_head)
        self.critic = nn.Sequential(*hidden_layers(sizes), orthogonal(nn.Linear(sizes[-1], 1), 1.0))

    def policy_and_value(self, obs: Tensor, acting: bool = False) -> tuple[Distribution, Any]:
        """The only policy there is: the rollout, the update and evaluation all call it."""
        features = self.trunk(obs)
        values = None if acting else self.critic(features).squeeze(-1)  # [B]
        # Concentrations above 1 give one peak and finite ends. [practice] The power lets them grow large.
        alpha, beta = (nn.functional.softplus(self.actor(features)) ** self.power + 1).chunk(2, -1)  # each [B, K]
        policy = Independent(Beta(alpha, beta, validate_args=False), 1, validate_args=False)  # sums over K
        return policy, values

    def preprocess(self, obs: np.ndarray, learn: bool = False) -> np.ndarray:
        if self.pixels and learn:
            self.trunk.get_buffer("0.brightest").clamp_(min=obs.max())
        if self.norm_obs:  # [practice]
            moments = self.statistics["obs"]
            if learn:
                moments.update(obs)
            obs = ((obs - moments.mean) / moments.std).clip(-10, 10)
        return obs.astype(np.uint8 if self.pixels else np.float32)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """The batch keeps the unit sample: scaled there and back it could round to 0 or 1, whose log is infinite."""
        space = self.action_space
        return (self.low + actions * (self.high - self.low)).reshape(-1, *space.shape).astype(space.dtype)

    def predict(self, obs: Any, rng: np.random.Generator | None = None) -> Any:
        """The action for an observation from make_env, or for each of a batch. Given rng, it is a sample."""
        flat = flatten(self.observation_space, obs)
        rows = torch.as_tensor(self.preprocess(np.atleast_2d(flat)), device=self.device)
        policy, _ = self.policy_and_value(rows)
        with torch.random.fork_rng([self.device] if rows.is_cuda else []):
            if rng:
                torch.manual_seed(rng.integers(2**32))
            actions = self.to_env((policy.sample() if rng else policy.mean).numpy(force=True))
        return actions if flat.ndim > 1 else actions[0]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def orthogonal(layer: Any, gain: float = 2**0.5, bias: float = 0.0) -> nn.Module:
    """[practice] Orthogonal weights keep the signal's size; a small gain starts the policy out even."""
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.constant_(layer.bias, bias)
    return layer


def hidden_layers(sizes: list[int]) -> list[nn.Module]:
    return [layer for pair in pairwise(sizes) for layer in (orthogonal(nn.Linear(*pair)), nn.Tanh())]


class Pixels(nn.Module):
    """Flat bytes to [B, channels, height, width]. Stacked frames count as channels."""

    def __init__(self, shape: tuple, brighten: bool) -> None:
        super().__init__()
        self.shape = shape
        self.brightest = nn.Buffer(torch.tensor(1.0 if brighten else 255.0))  # a grid of small codes is nearly black

    def forward(self, obs: Tensor) -> Tensor:
        channel_axis = -1 if self.shape[-1] < min(self.shape[-3:-1]) else 1
        return obs.unflatten(1, self.shape).movedim(channel_axis, 1).flatten(1, -3) / self.brightest


def conv_trunk(shape: tuple, brighten: bool = False) -> nn.Sequential:
    trunk = nn.Sequential(Pixels(shape, brighten))
    channels = trunk(torch.zeros(shape).view(1, -1)).shape[1]
    for inputs, outputs, kernel, stride in [(channels, 16, 7, 4), (16, 32, 3, 2), (32, 32, 3, 2)]:
        trunk.extend([orthogonal(nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2)), nn.ReLU()])
    return trunk.append(nn.Flatten())


class Moments(nn.Module):
    """A running mean and variance, by Welford's method. In NumPy, since not every GPU has float64."""

    def __init__(self) -> None:
        super().__init__()
        self.count, self.mean, self.squares = np.zeros(3)
        self.register_state_dict_post_hook(Moments.save)
        self.register_load_state_dict_pre_hook(Moments.load)

    def update(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        offsets = rows - self.mean
        self.mean = self.mean + offsets.sum(0) / self.count
        self.squares = self.squares + (offsets * (rows - self.mean)).sum(0)

    @property
    def std(self) -> np.ndarray:
        floor = 1e-12 * (1 + abs(self.mean))  # hides only rounding errors
        return np.maximum(abs(self.squares / self.count) ** 0.5, floor) if self.count > 1 else np.ones(())

    def save(self, state: dict, prefix: str, *_: Any) -> None:
        state.update({prefix + name: torch.tensor(vars(self)[name]) for name in ("count", "mean", "squares")})

    def load(self, state: dict, prefix: str, *_: Any) -> None:
        for key in list(state):
            setattr(self, key.removeprefix(prefix), state.pop(key).numpy(force=True).copy()[()])


# ---- PPO


class Batch(NamedTuple):
    """A row for each sample, as the policy that collected it saw it."""

    observations: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor


def act(agent: Agent, obs: Tensor) -> Tensor:
    return agent.policy_and_value(obs, acting=True)[0].sample()


def collect(envs: Any, agent: Agent, obs: np.ndarray, step: int, args: Args) -> tuple:
    """Play T steps. Returns arrays [T, N, ...] of whole transitions, the next obs, and the episodes that ended."""
    transitions, ends, device = [], [], agent.device
    for _ in range(args.num_steps):
        with torch.inference_mode():
            actions = maybe_compile(act, args)(agent, torch.as_tensor(obs, device=device)).numpy(force=True)
        raw_obs, rewards, terminated, truncated, info = envs.step(agent.to_env(actions))
        check_finite(raw_obs, "observation", step + args.num_envs)
        check_finite(rewards, "reward", step + args.num_envs)
        next_obs = agent.preprocess(raw_obs, learn=True)
        successors = next_obs.copy()
        for i in (terminated | truncated).nonzero()[0].tolist():  # next_obs[i] belongs to the next episode
            check_finite(info["final_obs"][i], "observation", step + i + 1)
            successors[i] = agent.preprocess(info["final_obs"][i])
            ends.append((step + i + 1, *info["final_info"]["episode"][i]))
        transitions.append((obs, actions, rewards.astype(np.float32), terminated, truncated, successors))
        obs = next_obs
        step += args.num_envs
    return [np.array(column) for column in zip(*transitions, strict=True)], obs, ends


def scale_rewards(rewards: np.ndarray, ended: np.ndarray, discounted: np.ndarray, stats: Moments, gamma: float) -> Any:
    """[practice] Rewards over the root mean square of their discounted sum, which carries on in place."""
    sums = np.zeros(rewards.shape)
    for t in range(len(rewards)):
        sums[t] = gamma * discounted + rewards[t]
        discounted[:] = sums[t] * ~ended[t]
    stats.update(sums.ravel())
    return (rewards / np.hypot(stats.mean, stats.std)).astype(np.float32)  # steady returns have next to no spread


def compute_gae(
    rewards: Any, values: Any, next_values: Any, terminated: Any, truncated: Any, gamma: float, gae_lambda: float
) -> np.ndarray:
    """Generalised advantage estimates. Every array is [T, N].

    delta_t = r_t + gamma V(s_t+1) - V(s_t)    (12)
    A_t = delta_t + gamma lambda A_t+1         (11)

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

    L_clip = mean(min(r A, clip(r, 1 - eps, 1 + eps) A)),  r = pi(a|s) / pi_old(a|s)    (7)
    loss = -(L_clip - c1 L_value + c2 entropy)    (9)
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


def minibatch_loss(agent: Agent, minibatch: Batch, args: Args) -> tuple[Tensor, dict]:
    policy, values = agent.policy_and_value(minibatch.observations)
    loss, figures = ppo_loss(policy.log_prob(minibatch.actions), policy.entropy(), values, minibatch, args)
    return loss, {name: torch.as_tensor(figure).detach() for name, figure in figures.items()}


def make_optimizer(agent: Agent, args: Args) -> torch.optim.Optimizer:
    value_rate = args.learning_rate if args.value_learning_rate is None else args.value_learning_rate
    others = [parameter for name, parameter in agent.named_parameters() if not name.startswith("critic.")]
    groups: list[dict] = [{"params": others}, {"params": agent.critic.parameters(), "lr": value_rate}]
    return torch.optim.Adam(groups, args.learning_rate, eps=1e-5, fused=True)


def gradient_step(agent: Agent, optimizer: torch.optim.Optimizer, minibatch: Batch, args: Args) -> dict:
    loss, figures = maybe_compile(minibatch_loss, args)(agent, minibatch, args)
    loss.backward()
    figures["grad_norm"] = nn.utils.clip_grad_norm_(agent.parameters(), args.max_grad_norm)  # [practice]
    optimizer.step()
    optimizer.zero_grad()
    return {name: figure.clone() for name, figure in figures.items()}  # a CUDA graph reuses its outputs


def update(agent: Agent, optimizer: torch.optim.Optimizer, batch: Batch, args: Args) -> Iterator[dict]:
    """Each epoch shuffles the batch and deals it out in minibatches. Yields the figures of each."""
    for shuffle in [torch.randperm(len(batch.returns)) for _ in range(args.update_epochs)]:
        for rows in shuffle.to(agent.device).tensor_split(args.num_minibatches):
            figures = gradient_step(agent, optimizer, Batch(*(column.index_select(0, rows) for column in batch)), args)
            yield figures
            if args.target_kl is not None and figures["approx_kl"] > args.target_kl:  # [practice]
                return


def maybe_compile(function: Callable, args: Args) -> Callable:
    if not args.compile:
        return function
    torch.compiler.cudagraph_mark_step_begin()
    return compile_once(function, mode="reduce-overhead")  # which on CUDA replays a graph


compile_once = cache(torch.compile)


class Iteration(NamedTuple):
    global_step: int
    agent: Agent
    kept: dict
    episodes: list[tuple[int, float, int]] = []  # the step, raw return and length of each that ended
    infos: list[dict] = []  # the numbers in their last infos
    losses: dict[str, float] = {}  # means over the update
    logs: dict = {}
    batch: Batch | None = None


def learn(args: Args, saved: dict | None = None) -> Generator[Iteration, None, None]:
    """Algorithm 1. Yields an Iteration after each update; given a checkpoint, or {}, also one before the first."""
    device = choose_device(args)
    torch.set_num_threads(args.num_threads or torch.get_num_threads())
    torch.backends.cudnn.deterministic = args.torch_deterministic
    seed_everything(args.seed)
    with closing(make_envs(args)) as envs:
        agent = Agent(envs.get_attr("whole_space")[0], envs.single_action_space, args).to(device)
        optimizer = make_optimizer(agent, args)
        for group in optimizer.param_groups:
            group["initial_lr"] = group["lr"]
        kept = {"agent": agent, "optimizer": optimizer}  # add anything with a state_dict: it is saved and resumed
        step = restore(kept, saved, args) if saved else 0
        if saved is not None:
            yield Iteration(step, agent, kept)

        def to_rows(array: np.ndarray) -> Tensor:  # [T, N, ...] to [B, ...]
            return torch.as_tensor(array, device=device).flatten(0, 1)

        raw_obs, _ = envs.reset(seed=make_env_seeds(args.seed, step, args.num_envs))
        check_finite(raw_obs, "observation", step)
        obs = agent.preprocess(raw_obs, learn=True)
        discounted = np.zeros(args.num_envs)
        while step + args.batch_size <= args.total_timesteps:
            progress = step / (args.total_timesteps // args.batch_size * args.batch_size)
            if args.anneal_lr:
                for group in optimizer.param_groups:
                    group["lr"] = group["initial_lr"] * (1 - progress)

            # 1. Collect.
            rollout, obs, ends = collect(envs, agent, obs, step, args)
            observations, actions, rewards, terminated, truncated, successors = rollout
            step += args.batch_size

            # 2. Estimate advantages. The policy has not changed yet, so one pass scores the whole batch.
            if args.norm_reward:
                ended = terminated | truncated
                rewards = scale_rewards(rewards, ended, discounted, agent.statistics["return"], args.gamma)
            with torch.no_grad():
                policy, values = agent.policy_and_value(to_rows(observations))
                log_probs = policy.log_prob(to_rows(actions))
                _, next_values = agent.policy_and_value(to_rows(successors))
            now, then = torch.stack([values, next_values]).view(2, *rewards.shape).numpy(force=True)
            advantages = to_rows(compute_gae(rewards, now, then, terminated, truncated, args.gamma, args.gae_lambda))
            returns = advantages + values
            batch = Batch(to_rows(observations), to_rows(actions), log_probs, values, advantages, returns)

            # 3. Update.
            logs = {"charts/learning_rate": float(optimizer.param_groups[0]["lr"])}  # add any number: it gets a curve
            history = list(update(agent, optimizer, batch, args))
            losses = {name: fmean(figures[name] for figures in history) for name in history[0]}
            logs["losses/explained_variance"] = float(1 - advantages.var() / returns.var())
            yield Iteration(step, agent, kept, [end[:3] for end in ends], [end[3] for end in ends], losses, logs, batch)


def choose_device(args: Args) -> torch.device:
    return torch.device(args.device or ("cuda" if args.cuda and torch.cuda.is_available() else "cpu"))


def restore(kept: dict, saved: dict, args: Args) -> int:
    """Load a checkpoint's agent, and on a resume the rest. Returns the step to go on from."""
    found = describe_spaces(kept["agent"])
    with explain(RuntimeError, f"an agent saved for {saved['settings']['env_id']} does not fit {args.env_id}"):
        if saved.get("spaces", found) != found:
            raise RuntimeError(f"it has {saved['spaces']}, not {found}")
        kept["agent"].load_state_dict(saved["agent"])
    if not args.resume:
        return 0
    optimizer = kept["optimizer"]
    if lost := {saved["optimizer_name"], *saved["kept"]} - {type(optimizer).__name__, *kept}:
        raise RunError(f"this script would lose the run's {lost}: resume with its own, or use --init-from")
    for name, state in saved["kept"].items():
        kept[name].load_state_dict(state)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": saved["optimizer"]})
    for group, (initial, latest) in zip(optimizer.param_groups, saved["rates"], strict=False):
        if group["initial_lr"] == initial:  # or a new rate was asked for
            group["lr"] = latest
    seed_everything(make_env_seeds(args.seed, saved["global_step"], 1)[0])
    torch.set_rng_state(saved["torch_rng"])
    return saved["global_step"]


def describe_spaces(agent: Agent) -> dict[str, str]:
    def describe(space: gym.Space, *bounds: str) -> str:
        facts = [f"{key}: {describe(part, *bounds)}" for key, part in get_parts(space)]
        for name in ("n", "nvec", "start", "shape", *bounds):
            if np.any(value := getattr(space, name, 0)):
                facts.append(f"{name}={np.asarray(value).tolist()}")
        return f"{type(space).__name__}({', '.join(facts)})"

    return {"observations": describe(agent.observation_space), "actions": describe(agent.action_space, "low", "high")}


# That is all of PPO. Cut here, the file still learns: for iteration in learn(Args()): print(iteration.episodes)

# ---- Training


class Summary(NamedTuple):
    global_step: int
    episodic_returns: list[float]
    episodic_lengths: list[int]
    losses: dict[str, float]
    run_dir: Path


def train(args: Args) -> Summary:
    """Learn in a run folder. Whatever ends the run, its last whole iteration is saved."""
    args = resolve_args(args)
    name = f"{args.env_id}__{args.exp_name}__{args.seed}__{datetime.now():%Y%m%d-%H%M%S-%f}"
    folder = args.resume or args.run_dir or Path("runs", re.sub(r"[^\w.-]", "_", name)).resolve()
    source = args.resume or args.init_from
    saved = load_checkpoint(source) if source else {}
    with closing(learn(args, saved)) as iterations, ExitStack() as stack:
        step, agent, *_ = start = next(iterations)
        latest = make_checkpoint(start, args, saved if args.resume else {})
        log = Log(args, folder, latest, stack)
        best = load_checkpoint(folder / "best.pt") if (folder / "best.pt").exists() else latest
        saved_time = save(folder, latest, best)
        last_step = args.total_timesteps - (args.total_timesteps - step) % args.batch_size
        stop_at = min(args.stop_at or last_step, last_step)
        say(f"{args.env_id} on {agent.device}: step {step} of {last_step}, in {folder}")
        say(f"{latest['spaces']['observations']} is {'read by a convolution' if agent.pixels else 'flattened'}")
        say(f"It starts out exploring all of {agent.action_space}")
        say_what_differs(saved, agent)
        if "<unsaved " in repr([latest["settings"], latest["kept"]]):
            say(f"Warning: a checkpoint cannot hold all of {latest['settings']} and {list(latest['kept'])}")
        in_notebook = "ipykernel" in type(sys.stderr).__module__
        bar = tqdm(initial=step, total=last_step, unit="step", disable=False if in_notebook else None)
        try:
            while step < stop_at:
                iteration = next(iterations)
                log.record(iteration)
                latest = make_checkpoint(iteration, args, latest)
                del iteration  # or its batch would stay in memory beside the next
                step, best = latest["global_step"], max(latest, best, key=rank)
                bar.set_postfix_str(f"return {rank(latest)[1]:g}", refresh=False)
                bar.update(args.batch_size)
                due = step % args.checkpoint_every < args.batch_size or step >= stop_at
                if due or time.monotonic() > saved_time + 60:
                    saved_time = save(folder, latest, best)
                if due and args.capture_video:
                    film(replace(args, resume=None, evaluate=folder, eval_episodes=1))
        finally:
            save(folder, latest, best)
            bar.close()
            say(f"Saved at step {latest['global_step']}, with a mean return of {rank(latest)[1]:g}")
            if latest["global_step"] < last_step:
                script = globals().get("__file__", f"{SCRIPT}.py")  # a notebook has none
                say("To carry on:\n" + shlex.join([sys.executable, script, f"--resume={folder}"]))
    return Summary(step, [row[1] for row in log.episodes], [row[2] for row in log.episodes], latest["losses"], folder)


def say(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    with suppress(OSError):  # the terminal may have closed
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    with explain(OSError, f"cannot write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)  # it may have been renamed
        yield


class Log:
    """episodes.csv, TensorBoard and Weights & Biases."""

    def __init__(self, args: Args, folder: Path, start: dict, stack: ExitStack) -> None:
        self.table, self.step, self.time = folder / "episodes.csv", start["global_step"], time.monotonic()
        with writing(folder), explain(filelock.Timeout, f"another process is training in {folder}"):
            stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        if not args.resume and any((folder / name).exists() for name in ("checkpoint.pt", "best.pt", "episodes.csv")):
            raise RunError(f"{folder} already holds a run: --resume it, or choose another --run-dir")
        self.tracker = start_tracking(args, folder, start, stack) if args.track else None
        with explain(ValueError, f"{self.table} is not as the run wrote it"):
            lines = self.table.read_text().split()[1:] if self.table.exists() else []
            rows = [line.split(",") for line in lines[: start["num_episodes"]]]  # a killed run logged more
            self.episodes = [(int(step), float(score), int(length)) for step, score, length in rows]
        start["num_episodes"] = len(self.episodes)  # fewer, if the checkpoint was moved alone
        write_whole(self.table, format_rows(self.episodes, header=True))
        self.writer = SummaryWriter(str(folder), purge_step=self.step + 1)
        stack.callback(writing(folder)(self.writer.close))

    def record(self, iteration: Iteration) -> None:
        step, scores = iteration.global_step, [row[1] for row in iteration.episodes]
        weights = nn.utils.get_total_norm(iteration.agent.parameters()).item()
        for name, value in {"reward": scores, **iteration.losses, "size of the weights": weights}.items():
            check_finite(value, name, step)
        self.episodes += iteration.episodes
        with writing(self.table.parent), self.table.open("ab") as file:
            file.write(format_rows(iteration.episodes, header=not file.tell()))
            for (end, score, length), info in zip(iteration.episodes, iteration.infos, strict=True):
                self.add(end, "info", info, {"charts/episodic_return": score, "charts/episodic_length": length})
            speed = (step - self.step) / (time.monotonic() - self.time)
            self.add(step, "losses", iteration.losses, iteration.logs | {"charts/SPS": speed})
            self.writer.flush()

    def add(self, step: int, group: str, grouped: dict, others: dict) -> None:
        numbers = {f"{group}/{name}": value for name, value in grouped.items()} | others
        for tag, value in numbers.items():
            self.writer.add_scalar(tag, float(value), step)
        if self.tracker:
            self.tracker.log(numbers | {"global_step": step})


def format_rows(episodes: list, header: bool) -> bytes:
    rows = "".join(f"{step},{score},{length}\n" for step, score, length in episodes)
    return ("global_step,episodic_return,episodic_length\n" + rows if header else rows).encode()


def start_tracking(args: Args, folder: Path, start: dict, stack: ExitStack) -> Any:
    with explain(Exception, "--track needs `pip install wandb` and a login"):
        import wandb

        run: Any = {"id": start["run_id"], "name": folder.name, "config": start["settings"], "resume": "allow"}
        tracker = wandb.init(args.wandb_entity, args.wandb_project_name, folder, **run)
    stack.push(lambda failure, *_: tracker.finish(exit_code=1 if failure else 0))
    tracker.define_metric("*", step_metric="global_step")
    return tracker


# ---- Checkpoints


def make_checkpoint(iteration: Iteration, args: Args, previous: dict) -> dict:
    agent, scores = iteration.agent, [row[1] for row in iteration.episodes]
    kept = {name: part.state_dict() for name, part in iteration.kept.items()}
    optimizer = kept.pop("optimizer")
    one_call = get_names(EvalArgs) | {"device", "run_dir", "stop_at", "resume", "init_from"}
    settings = {name: getattr(args, name) for name in get_names(Args) - one_call}
    if iteration.batch:  # learn may have changed args, and a resume starts from the first values
        settings = previous["settings"]
        if args.learning_rate not in (settings["learning_rate"], optimizer["param_groups"][0]["lr"]):
            raise RunError('args.learning_rate is read only once: set group["lr"] in learn')
    checkpoint = {
        "format_version": 3,
        "script": SCRIPT,
        "settings": settings,
        "setup": {"precision": "float32", "backend": args.env_backend, "device": agent.device.type},
        "spaces": describe_spaces(agent),
        "code": list_code(agent),
        "agent": kept.pop("agent"),
        "statistics": {name: moments.state_dict() for name, moments in agent.statistics.items()},
        "optimizer": optimizer["state"],
        "optimizer_name": type(iteration.kept["optimizer"]).__name__,
        "rates": [] if args.anneal_lr else [(group["initial_lr"], group["lr"]) for group in optimizer["param_groups"]],
        "kept": kept,
        "torch_rng": torch.get_rng_state(),
        "numpy_rng": np.random.PCG64(args.seed).state,
        "run_id": previous.get("run_id", os.urandom(16).hex()),
        "global_step": iteration.global_step,
        "num_episodes": previous.get("num_episodes", 0) + len(scores),
        "recent_returns": (previous.get("recent_returns", []) + scores)[-100:],
        "losses": iteration.losses or previous.get("losses", {}),
    }
    return to_plain(checkpoint | {"best": max(rank(checkpoint), previous.get("best", ()))})


def list_code(agent: Agent) -> list[str]:
    """The names in the network, the policy and make_env, which tell an edited copy's runs apart."""
    layers = {type(layer).__name__ for layer in agent.modules()}
    return list(layers.union(make_env.__code__.co_names, Agent.policy_and_value.__code__.co_names))


def say_what_differs(saved: dict, agent: Agent) -> None:
    code = set(list_code(agent))
    if names := (code ^ set(saved.get("code", code))) | (set(saved.get("settings", ())) - get_names(Args)):
        say(f"Warning: the script that trained this agent differs in {sorted(names)}")


def to_plain(value: Any) -> Any:
    """A copy in CPU tensors and plain Python, which is all that weights_only loading takes."""
    if isinstance(value, Tensor):
        return value.to("cpu", copy=True)
    if isinstance(value, np.ndarray | np.generic):
        return to_plain(value.tolist())
    if isinstance(value, dict):
        return {to_plain(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_plain, value))
    if type(value) in (bool, int, float, str, type(None)):
        return value
    return str(value) if isinstance(value, Path) else f"<unsaved {type(value).__name__}>"


def rank(checkpoint: dict) -> tuple[int, float]:
    returns = checkpoint["recent_returns"]
    return len(returns), fmean(returns or [0])  # a fuller window wins, so that early luck cannot


def save(folder: Path, latest: dict, best: dict) -> float:
    """best.pt is the latest state too, unless an earlier one led it by four standard errors. Returns the time."""
    then, now = best["recent_returns"], latest["recent_returns"]
    leads = len(then) > len(now)  # a kill came between the two files
    if len(then) == len(now) > 1:
        leads = fmean(then) - fmean(now) > 4 * np.sqrt((np.var(then) + np.var(now)) / len(now))
    for name, checkpoint in [("best.pt", best if leads else latest), ("checkpoint.pt", latest)]:
        torch.save(checkpoint, data := BytesIO())
        write_whole(folder / name, data.getvalue())
    return time.monotonic()


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file in one move, so that a kill or a full disk leaves the old one."""
    with writing(path.parent):
        with path.with_name(f".{path.name}.tmp").open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)


def load_checkpoint(path: Path) -> dict:
    try:
        saved = torch.load(path / "checkpoint.pt" if path.is_dir() else path, "cpu", weights_only=True)
        version, script, settings = saved["format_version"], saved["script"], saved["settings"]
    except Exception as error:
        raise RunError(f"{path} is missing, damaged or not a checkpoint") from error
    if script != SCRIPT or version > 3:
        raise RunError(f"{path} has format {version} of {script}.py, and this reads up to 3 of {SCRIPT}.py")
    settings.pop("plain", None)
    if version == 1:  # Adam's state was flat: for each group the averages, the squares, then the steps
        lists = [list(values) for _, values in groupby(saved["optimizer"], lambda value: value.ndim > 0)]
        states = []
        for sums, steps in zip(lists[::2], lists[1::2], strict=True):
            states += [dict(exp_avg=sums[i], exp_avg_sq=sums[len(steps) + i], step=n) for i, n in enumerate(steps)]
        saved.update(optimizer=dict(enumerate(states)), optimizer_name="Adam")
        settings.update(conv="trunk.1.weight" in saved["agent"], greyscale=True)
        settings["hidden_sizes"] = tuple(settings["hidden_sizes"])
        for moments in saved["statistics"].values():  # each variance had a floor
            moments["squares"] += 1e-8 * moments["count"]
    if version < 3:
        settings["concentration_power"] = 1.0
        saved["statistics"]["return"]["mean"] *= 0  # so that the scale of rewards goes on from their spread
        for name, moments in saved["statistics"].items():
            saved["agent"] |= {f"statistics.{name}.{key}": value for key, value in moments.items()}
        if "trunk.1.weight" in saved["agent"]:  # a convolution
            saved["agent"]["trunk.0.brightest"] = torch.tensor(255.0)
        else:  # they were ignored
            settings.update(frame_stack=1, action_repeat=1)
    return {"kept": {}, "rates": []} | saved


# ---- Evaluating


def load_agent(path: str | Path, device: str = "cpu", **settings: Any) -> tuple[Agent, Args]:
    """A saved agent, ready for agent.predict(obs), and its settings, ready for make_env(args)."""
    args = resolve_args(Args(evaluate=Path(path), device=device, **settings))
    with make_env(args) as env:
        agent, _ = restore_agent(args, env)
    return agent, replace(args, evaluate=None)


def restore_agent(args: Any, env: gym.Env) -> tuple[Agent, int]:
    agent, saved = Agent(env.observation_space, env.action_space, args), load_checkpoint(args.evaluate)
    restore({"agent": agent}, saved, args)
    say_what_differs(saved, agent)
    return agent.to(choose_device(args)).eval(), saved["global_step"]


def evaluate(args: Any) -> list[float]:
    """Play the checkpoint args.evaluate, print its score, and return each episode's return."""
    args = resolve_args(args)
    torch.set_num_threads(args.num_threads or torch.get_num_threads())
    seed_everything(args.seed)
    folder = args.run_dir or (args.evaluate if args.evaluate.is_dir() else args.evaluate.parent)
    mode, results = "deterministic" if args.deterministic else "sampled", []
    with make_env(args, "rgb_array" if args.capture_video else "human" if args.render else None) as env:
        agent, step = restore_agent(args, env)
        for number, seed in enumerate(make_env_seeds(args.seed, step + 1, args.eval_episodes), 1):
            path = folder / f"videos/eval-{step:09d}-{mode}-seed{args.seed}-{number}.mp4"
            with open_video(path, env) if args.capture_video else nullcontext() as video:
                results.append(play(env, agent, args, seed, video))
    returns, capped, infos = zip(*results, strict=True)
    score = f"mean return {np.mean(returns):g}, standard deviation {np.std(returns):g}"
    say(f"{args.env_id} at step {step}: {score}, over {len(returns)} episodes with {mode} actions")
    for name in {"is_success", "success"} & set().union(*infos):
        say(f"Success rate: {fmean(bool(info.get(name)) for info in infos):.0%}")
    if any(capped):
        say(f"{sum(capped)} of them were cut off at a cap (--eval-max-steps is {args.eval_max_steps})")
    return list(returns)


def play(env: Any, agent: Agent, args: Args, seed: int, video: Any) -> tuple[float, bool, dict]:
    """An episode's raw return, whether a cap ended it, and the numbers in its last info."""
    rng = None if args.deterministic else np.random.default_rng([seed, 1])
    env = Tidy(env)
    obs, _ = env.reset(seed=seed)
    for step in range(args.eval_max_steps):
        check_finite(flatten(env.observation_space, obs), "observation", step)
        if video:
            video.append_data(env.render())
        obs, *_, info = env.step(agent.predict(obs, rng))
        if info:
            return info["episode"][0], False, info["episode"][2]
    return np.asarray(env.get_wrapper_attr("episode_returns")).item(), True, {}


@contextmanager
def open_video(path: Path, env: gym.Env) -> Iterator[Any]:
    import imageio.v2 as imageio

    with writing(path.parent), explain((OSError, RuntimeError), f"the video {path} failed"):
        with imageio.get_writer(path, fps=env.metadata.get("render_fps", 30), macro_block_size=2) as video:
            yield video
        imageio.get_reader(path).close()  # ffmpeg says nothing of a disk that filled at the end


def film(args: Args) -> None:
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(gpus), ExitStack() as stack:  # so that it changes nothing that is learnt
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        try:
            evaluate(args)
        except Exception as error:  # no video is worth a run
            say(f"No video: {error!r}")


# ---- The command line


def get_names(*groups: Any) -> set[str]:
    return {option.name for group in groups for option in fields(group)}


def refuse(names: Any, reason: str) -> None:
    for name in sorted(names):
        raise RunError(f"--{name.replace('_', '-')} {reason}")


def find_changes(args: Args, settings: dict) -> set[str]:
    return {name for name in settings if repr(to_plain(getattr(args, name, None))) != repr(settings[name])}


def resolve_args(args: Any) -> Args:
    """A checked copy. Where a checkpoint is named, it fills in the settings that were not given."""
    args = copy(args)
    for name in ("run_dir", "resume", "evaluate", "init_from"):
        if path := getattr(args, name):
            setattr(args, name, Path(path).expanduser().resolve())  # a simulator may change the working folder
    if args.resume and args.resume.name == "checkpoint.pt":
        args.resume = args.resume.parent
    if source := args.evaluate or args.resume or args.init_from:
        inherit(args, source, args.given | find_changes(args, vars(Args())))
    check_args(args)
    return args


def inherit(args: Args, source: Path, given: set[str]) -> None:
    saved = load_checkpoint(source)["settings"]
    package, *rest = re.split("[.:]", saved["env_id"])
    spec = "env_id" not in given and rest and package not in sys.modules and find_spec(package)
    if spec and any(source.is_relative_to(Path(root).resolve()) for root in spec.submodule_search_locations or ()):
        raise RunError(f"{saved['env_id']} is code that came with the checkpoint: if you trust it, give --env-id")
    if "env_id" not in given or args.env_id == saved["env_id"]:
        args.env_kwargs = saved["env_kwargs"] | args.env_kwargs
    names = get_names(Args) - given - {"env_kwargs"}
    if args.evaluate:
        names -= {"cuda", "env_backend", "capture_video"}
    elif not args.resume:
        names -= get_names(PPOArgs, RunArgs) | {"seed", "exp_name"}
    for option in fields(args):
        if option.name in names & saved.keys():
            value = saved[option.name]
            setattr(args, option.name, Path(value) if value and "Path" in str(option.type) else value)
    refuse([name for name in saved if "<unsaved " in repr(vars(args).get(name))], "could not be saved: pass it again")
    if args.resume:
        refuse(saved.keys() - get_names(Args), "would be lost: resume with the script that has it")
        for name in sorted(find_changes(args, saved) & get_names(TaskArgs)):
            refuse([name], f"cannot change on --resume, from {saved[name]} to {getattr(args, name)}")
    elif args.env_id != saved["env_id"]:
        say(f"The agent was trained on {saved['env_id']}, and now plays {args.env_id}")


def check_args(args: Args) -> None:
    def require(names: str, holds: Callable, reason: str) -> None:
        refuse([name for name in names.split() if vars(args)[name] is not None and not holds(vars(args)[name])], reason)

    counts = "num_envs num_steps num_minibatches update_epochs num_threads checkpoint_every stop_at eval_max_steps"
    require(f"{counts} frame_stack action_repeat clip_coef max_grad_norm target_kl", lambda x: x > 0, "must be above 0")
    require("hidden_sizes", lambda sizes: all(size > 0 for size in sizes), "must be above 0")
    require(
        "learning_rate value_learning_rate ent_coef vf_coef", lambda x: 0 <= x < np.inf, "must be finite, and 0 or more"
    )
    require("seed", lambda x: 0 <= x < 2**32, "must be from 0 to 2**32 - 1")
    require("policy_bias", np.isfinite, "must be finite")
    require("concentration_power", lambda x: 1 <= x < np.inf, "must be finite, and 1 or more")
    require("gamma gae_lambda", lambda x: 0 <= x <= 1, "must be from 0 to 1")
    require("eval_episodes", lambda x: 0 < x <= 10**6, "must be from 1 to a million")
    require("env_id", re.compile(r"(\w[^:]*:)?[^:]+").fullmatch, "must look like Name-v0 or module:Name-v0")
    require("resume", lambda x: x.is_dir() and args.run_dir in (None, x), "takes a run's folder, and no --run-dir")
    batch = f"the batch of {args.batch_size} (--num-envs times --num-steps)"
    require("total_timesteps", lambda x: x >= args.batch_size, f"is less than {batch}")
    require("num_minibatches", lambda x: args.batch_size % x == 0 and x < args.batch_size, f"cannot split {batch}")
    with explain(Exception, f"--device {args.device} cannot be used"):
        torch.zeros(1, device=args.device).cpu()
    if not args.evaluate:
        refuse(find_changes(args, {"eval_episodes": Args.eval_episodes, "render": False}), "needs --evaluate")
        weights = sum(inputs * outputs for inputs, outputs in pairwise(args.hidden_sizes))
        with explain((MemoryError, ValueError), "lower --num-envs, --num-steps or --hidden-sizes"):
            np.empty(10**4 * args.num_envs + 200 * args.batch_size + 64 * weights, np.uint8)
    display = sys.platform != "linux" or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")
    require("render", lambda x: not x or (display and not args.capture_video), "needs a display, and no video")
    if args.capture_video:  # find out now, not hours in
        if not display:
            os.environ.setdefault("MUJOCO_GL", "egl")
        if not (find_spec("imageio") and find_spec("imageio_ffmpeg")):
            raise RunError("--capture-video needs `pip install imageio imageio-ffmpeg`")
        with explain(Exception, f"{args.env_id} cannot be filmed"), make_env(args, "rgb_array") as env:
            env.reset()
            env.render()


def read_literal(kind: type, words: list[str]) -> Any:
    """A dict or a whole number, as JSON or Python spells it: 1e6 and {'on': True} will do."""
    for read in (int, json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, OverflowError):
            if kind(value := read(words[0])) == value:
                return kind(value)
    raise ValueError(f"{words[0]} is not " + ("a whole number" if kind is int else 'like {"size": 5}'))


def literal_rule(info: Any) -> Any:
    if info.type in (int, dict):
        read, name = partial(read_literal, info.type), info.type.__name__.upper()
        return tyro.constructors.PrimitiveConstructorSpec(1, name, read, lambda _: True, lambda value: [str(value)])
    return None


def parse_args(argv: list[str]) -> Args:
    switches = "|".join(option.name.replace("_", "[-_]") for option in fields(Args) if option.type is bool)
    line = re.sub(f"(\0--({switches}|save-model))[\0=](?i:true)", r"\1", "\0".join(["", *argv]))
    line = re.sub(f"\0--({switches})[\0=](?i:false)", "\0--no-\\1", line)  # `--cuda False` is `--no-cuda`
    words = [word for word in line.split("\0")[1:] if word != "--save-model"]  # it always saves
    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(literal_rule)
    args: Any = tyro.cli(Args, args=words, description=__doc__, registry=registry)
    args.given = {re.sub("^--(no[-_])?|=.*", "", word).replace("-", "_") for word in words if word.startswith("--")}
    return args


def stop(number: int, _: Any) -> None:
    if number != signal.SIGINT:  # these may come twice, which would cut the save short
        signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


def main(argv: list[str] | None = None) -> None:
    args = parse_args(sys.argv[1:] if argv is None else argv)
    sys.path.append(os.getcwd())  # where --env-id module:Name-v0 expects the module
    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup keeps its effect
        signal.signal(signal.SIGHUP, stop)
    try:
        if args.evaluate:
            evaluate(args)
        else:
            train(args)
    except RunError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__" and "get_ipython" not in globals():  # pasted into a notebook, it only defines
    main()

# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "filelock>=3.12",
#     "gymnasium>=1.4",
#     "numpy>=2.0",
#     "psutil>=5.9",
#     "tensorboard>=2.20",
#     "torch>=2.11",
#     "tqdm>=4.66",
#     "tyro>=1.0",
# ]
# ///
"""PPO for bounded continuous actions, with a Beta policy.

    python ppo_continuous_beta.py --env-id HalfCheetah-v5
    python ppo_continuous_beta.py --evaluate runs/NAME/best.pt

Equation numbers are those of Schulman et al. 2017, arxiv.org/abs/1707.06347.
The Beta policy is from Chou et al. 2017, proceedings.mlr.press/v70/chou17a.html.
Tricks are marked [paper], [practice] (common, but not in the paper) or [speed].
Shapes: T steps, N environments, B samples, K dimensions of an action.
"""

import csv
import json
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from io import BytesIO
from itertools import islice, pairwise, takewhile
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from textwrap import indent
from typing import Annotated, Any, NamedTuple

import filelock
import gymnasium as gym
import numpy as np
import psutil
import torch
import tyro
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "ppo_continuous_beta"
JSON = tyro.constructors.PrimitiveConstructorSpec(
    1, "JSON", lambda words: json.loads(words[0]), lambda _: True, lambda value: [json.dumps(value)]
)


@dataclass
class TaskArgs:
    """What is learnt, and by which network. Fixed for the life of a run."""

    env_id: str = "Pendulum-v1"  # a Gymnasium id, or module:Name-v0 for your own
    env_kwargs: Annotated[dict[str, Any], JSON] = field(default_factory=dict)  # passed to the environment
    exp_name: str = SCRIPT  # a label in the run folder's name
    seed: int = 1  # a seed repeats exactly on a CPU
    hidden_sizes: tuple[int, ...] = (64, 64)  # widths of the hidden layers
    policy_bias: float = 1.5  # the policy head's starting bias; a larger one explores nearer the middle
    norm_obs: bool = True  # standardise observations, other than images, with running statistics
    norm_reward: bool = True  # divide rewards by the running spread of the return
    frame_stack: int = 4  # for images: how many of the latest frames the agent sees
    action_repeat: int = 4  # for images: environment steps in one agent step


@dataclass
class PPOArgs:
    """How it is learnt."""

    total_timesteps: int = 1_000_000  # agent steps, rounded down to whole batches
    learning_rate: float = 1e-3  # Adam's step size
    value_learning_rate: float | None = None  # the critic's own step size; None is --learning-rate
    anneal_lr: bool = True  # lower the rate linearly to zero
    num_envs: int = 8  # environments stepped side by side (N)
    num_steps: int = 256  # steps of each environment in a batch (T)
    num_minibatches: int = 16  # gradient steps in an epoch
    update_epochs: int = 10  # passes over each batch
    gamma: float = 0.993  # discount
    gae_lambda: float = 0.9  # 0 trusts the critic, 1 trusts the rewards
    norm_adv: bool = True  # standardise advantages in each minibatch
    clip_coef: float = 0.2  # how far the probability ratio may leave 1 (epsilon)
    clip_vloss: bool = False  # clip the value's change by the same amount
    ent_coef: float = 0.0  # weight of the entropy bonus
    vf_coef: float = 0.5  # weight of the value loss
    max_grad_norm: float = 0.5  # longer gradients are scaled down to this
    target_kl: float | None = None  # end an update once a minibatch's KL is above this


@dataclass
class RunArgs:
    """Where it runs, and what is kept."""

    cuda: bool = True  # use a GPU when there is one
    device: str | None = None  # a torch device (mps, cuda:1), in place of --cuda's choice
    num_threads: int | None = 1  # torch's CPU threads (small networks are fastest on one); None lets torch choose
    torch_deterministic: bool = True  # use only cuDNN's repeatable kernels
    compile: bool = False  # compile the update: slower to start, faster to run
    run_dir: Path | None = None  # None is runs/{env_id}__{exp_name}__{seed}__{time}
    checkpoint_every: int = 100_000  # agent steps between checkpoints
    stop_at: int | None = None  # save and stop at this step, keeping the whole schedule
    resume: Path | None = None  # carry on the run in this folder, with its settings
    capture_video: bool = False  # film an episode at each checkpoint, or each one evaluated
    track: bool = False  # mirror TensorBoard to Weights & Biases
    wandb_project_name: str = "ppo"  # the project that --track logs to
    wandb_entity: str | None = None  # the team that --track logs to


@dataclass
class EvalArgs:
    """Play a saved agent instead of training."""

    evaluate: Path | None = None  # the checkpoint file to play
    eval_episodes: int = 10  # whole episodes to play
    eval_max_steps: int = 10_000  # cut an episode off after this many agent steps
    deterministic: bool = False  # take the policy's mean, not a sample
    render: bool = False  # watch in a window


@dataclass(kw_only=True)
class Args(EvalArgs, RunArgs, PPOArgs, TaskArgs):
    typed_flags: tyro.conf.Suppress[tuple[str, ...]] = ()  # these override a checkpoint even at their default

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def minibatch_size(self) -> int:
        return self.batch_size // self.num_minibatches

    @property
    def num_iterations(self) -> int:
        return self.total_timesteps // self.batch_size


def is_image(space: gym.Space) -> bool:
    return (
        isinstance(space, gym.spaces.Box)
        and space.dtype == np.uint8
        and len(space.shape) == 3
        and space.high.min() == 255
    )


def make_env(args: Args, render_mode: str | None = None) -> gym.Env:
    settings: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    env = gym.make(args.env_id, **args.env_kwargs | settings)
    if is_image(env.observation_space):  # [practice] One frame shows no motion, and neighbours differ little.
        shape = list(env.observation_space.shape or ())
        colour_axis = 2 if shape[2] <= shape[0] else 0
        del shape[colour_axis]
        grey = gym.spaces.Box(0, 255, shape, np.uint8)
        env = gym.wrappers.RepeatAction(env, args.action_repeat)
        env = gym.wrappers.TransformObservation(env, lambda image: image.mean(colour_axis).astype(np.uint8), grey)
        env = gym.wrappers.FrameStackObservation(env, args.frame_stack)
    return gym.wrappers.RecordEpisodeStatistics(env, stats_key="totals")


def make_envs(args: Args) -> gym.vector.SyncVectorEnv:
    # Same-step autoreset: the default mode would add an invented step after each episode.
    return gym.vector.SyncVectorEnv(
        [lambda: gym.wrappers.FlattenObservation(make_env(args))] * args.num_envs,
        copy=False,
        autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
    )


def orthogonal(layer: nn.Linear | nn.Conv2d, gain: float = 2**0.5, bias: float = 0.0) -> nn.Module:
    """[practice] Orthogonal weights keep the signal's size; a small gain starts the policy out even."""
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.constant_(layer.bias, bias)
    return layer


def hidden_layers(sizes: list[int]) -> list[nn.Module]:
    layers = []
    for inputs, outputs in pairwise(sizes):
        layers += [orthogonal(nn.Linear(inputs, outputs)), nn.Tanh()]
    return layers


def conv_trunk(channels: int, height: int, width: int) -> nn.Module:
    """Flat frames to a few features for each 16 x 16 patch. The padding lets an image of any size through."""
    return nn.Sequential(
        nn.Unflatten(1, (channels, height, width)),
        orthogonal(nn.Conv2d(channels, 16, kernel_size=7, stride=4, padding=3)),
        nn.ReLU(),
        orthogonal(nn.Conv2d(16, 32, kernel_size=3, stride=2, padding=1)),
        nn.ReLU(),
        orthogonal(nn.Conv2d(32, 32, kernel_size=3, stride=2, padding=1)),
        nn.ReLU(),
        nn.Flatten(),
    )


def to_numpy(layer: Callable[[Tensor], Tensor], device: torch.device) -> Callable[[np.ndarray], np.ndarray]:
    """[speed] A layer as a NumPy function, which is five times as fast on a few rows. Others stay in torch."""
    if type(layer) is nn.Linear and layer.bias is not None:
        weight, bias = layer.weight.numpy(force=True).T, layer.bias.numpy(force=True)
        return lambda inputs: inputs @ weight + bias
    if type(layer) is nn.Tanh:
        return np.tanh
    return lambda inputs: layer(torch.as_tensor(inputs, device=device)).numpy(force=True)


class Moments:
    """The running mean and variance of rows, by Welford's method."""

    def __init__(self) -> None:
        self.count, self.mean, self.squares = np.zeros(3)  # the last two take the shape of a row

    def update(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        offsets = rows - self.mean
        self.mean = self.mean + offsets.sum(0) / self.count
        self.squares = self.squares + (offsets * (rows - self.mean)).sum(0)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.squares / self.count + 1e-8) if self.count > 1 else np.ones(())


class Agent(nn.Module):
    """A Beta policy over the unit cube, which to_env stretches over the action box, and a value function."""

    def __init__(self, observation_space: Any, action_space: Any, args: Args) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.pixels = is_image(observation_space)
        self.norm_obs = args.norm_obs and not self.pixels
        self.obs_shape = (gym.spaces.flatdim(observation_space),)
        self.obs_dtype = np.uint8 if self.pixels else np.float32
        self.statistics = {"obs": Moments(), "return": Moments()}
        self.low = action_space.low.astype(np.float64).ravel()
        self.high = action_space.high.astype(np.float64).ravel()

        self.trunk = conv_trunk(*observation_space.shape) if self.pixels else nn.Identity()
        sizes = [self.trunk(torch.zeros(1, *self.obs_shape)).shape[1], *args.hidden_sizes]
        policy_head = orthogonal(nn.Linear(sizes[-1], 2 * len(self.low)), 0.01, args.policy_bias)
        self.actor = nn.Sequential(*hidden_layers(sizes), policy_head)
        self.critic = nn.Sequential(*hidden_layers(sizes), orthogonal(nn.Linear(sizes[-1], 1), 1.0))

    def preprocess(self, obs: np.ndarray, learn: bool = False) -> np.ndarray:
        """Flat observations as the network takes them. Only training lets the statistics learn."""
        if self.norm_obs:  # [practice]
            stats = self.statistics["obs"]
            if learn:
                stats.update(obs)
            obs = ((obs - stats.mean) / stats.std).clip(-10, 10)
        return obs.astype(self.obs_dtype)

    def features(self, obs: Tensor) -> Tensor:
        return self.trunk(obs / 255) if self.pixels else obs

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(self.features(obs)).squeeze(-1)  # [B]

    def forward(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The unit actions' log-probabilities, the policy's entropies and the values, each [B]."""
        features = self.features(obs)
        # With both concentrations above 1, a Beta density has one peak and is finite at its ends.
        alpha, beta = (nn.functional.softplus(self.actor(features)) + 1).chunk(2, -1)  # each [B, K]
        # [speed] What torch.distributions.Beta computes, written out. Dimensions are independent: they sum.
        total, a, b = alpha + beta, alpha - 1, beta - 1
        log_normalizer = alpha.lgamma() + beta.lgamma() - total.lgamma()
        log_probs = a * actions.log() + b * (1 - actions).log() - log_normalizer
        entropies = log_normalizer - a * alpha.digamma() - b * beta.digamma() + (a + b) * total.digamma()
        return log_probs.sum(-1), entropies.sum(-1), self.critic(features).squeeze(-1)

    def make_actor(self, rng: np.random.Generator | None) -> Callable[[np.ndarray], np.ndarray]:
        """The policy for one rollout: it samples unit actions [N, K], or takes the mean when rng is None."""
        device, K = next(self.parameters()).device, len(self.low)
        layers = [to_numpy(self.features, device)] if self.pixels else []
        layers += [to_numpy(layer, device) for layer in self.actor]

        def act(obs: np.ndarray) -> np.ndarray:
            outputs = obs
            for layer in layers:
                outputs = layer(outputs)
            concentrations = np.logaddexp(0, outputs, dtype=np.float64) + 1  # softplus + 1, as in forward
            alpha, beta = concentrations[:, :K], concentrations[:, K:]
            if rng is None:
                return alpha / (alpha + beta)  # the mode would be 0 / 0 at (1, 1)
            return rng.beta(alpha, beta).clip(1e-6, 1 - 1e-6)  # exactly 0 or 1 has an infinite log-probability

        return act

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        space = self.action_space
        return (self.low + actions * (self.high - self.low)).reshape(-1, *space.shape).astype(space.dtype)

    def predict(self, obs: Any, rng: np.random.Generator | None = None) -> Any:
        """The action for one raw observation: the mean, or a sample when given a generator."""
        flat = np.asarray(gym.spaces.flatten(self.observation_space, obs))
        return self.to_env(self.make_actor(rng)(self.preprocess(flat[None])))[0]


class Batch(NamedTuple):
    """What the update learns from: a row for each sample, as the policy that collected it saw it."""

    observations: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor


def scale_rewards(
    rewards: np.ndarray, ended: np.ndarray, discounted: np.ndarray, stats: Moments, gamma: float
) -> np.ndarray:
    """[practice] Rewards [T, N] over the spread of their discounted sum, which carries on in place [N]."""
    sums = np.zeros(rewards.shape)
    for t in range(len(rewards)):
        sums[t] = gamma * discounted + rewards[t]
        discounted[:] = sums[t] * ~ended[t]
    stats.update(sums.ravel())
    return (rewards / stats.std).clip(-10, 10).astype(np.float32)


def compute_gae(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """[paper] Generalised advantage estimates. Every array is [T, N]; row t is one whole transition.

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


def ppo_loss(
    log_probs: Tensor, entropies: Tensor, values: Tensor, old: Batch, args: PPOArgs
) -> tuple[Tensor, dict[str, Tensor]]:
    """[paper] The loss to minimise, and figures to log. Every tensor that it reads is [B].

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
    if args.ent_coef:  # [speed] A weight of 0 needs no gradient.
        loss = loss - args.ent_coef * entropy

    with torch.no_grad():
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "old_approx_kl": -log_ratio.mean(),
            "approx_kl": (log_ratio.expm1() - log_ratio).mean(),  # (r - 1) - log r is never negative
            "clipfrac": (ratio != clipped_ratio).float().mean(),
        }


# [practice] An epsilon of 1e-5. The rest are Adam's usual settings.
ADAM: dict[str, Any] = dict(beta1=0.9, beta2=0.999, eps=1e-5, weight_decay=0.0, amsgrad=False, maximize=False)


def make_adam(parameters: Iterable[Tensor]) -> dict[str, Any]:
    """[paper] Adam's state for one learning rate. [speed] A torch.optim.Adam would split the compiled graph."""
    params = [p for p in parameters if p.requires_grad]
    return {
        "params": params,
        "lr": params[0].new_zeros(()),  # a tensor, so that annealing it recompiles nothing
        "exp_avgs": [torch.zeros_like(p) for p in params],
        "exp_avg_sqs": [torch.zeros_like(p) for p in params],
        "state_steps": [p.new_zeros(()) for p in params],
        "max_exp_avg_sqs": [],  # for AMSGrad only
    }


def update_minibatch(
    agent: Agent, optimizer: list[dict[str, Any]], batch: Batch, rows: Tensor, args: PPOArgs
) -> dict[str, Tensor]:
    """One gradient step on some rows of the batch. [speed] Nothing here waits for the device."""
    old = Batch(*(column.index_select(0, rows) for column in batch))
    log_probs, entropies, values = agent(old.observations, old.actions)
    loss, figures = ppo_loss(log_probs, entropies, values, old, args)
    loss.backward()

    params = [p for group in optimizer for p in group["params"]]
    with torch.no_grad():
        # [practice] Clip the gradient's length. [speed] This is clip_grad_norm_ without its bookkeeping.
        grads = [p.grad for p in params]
        figures["grad_norm"] = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
        torch._foreach_mul_(grads, (args.max_grad_norm / (figures["grad_norm"] + 1e-6)).clamp(max=1))
        compiling = torch.compiler.is_compiling()  # [speed] The compiler fuses Adam; else torch's kernel does.
        for group in optimizer:
            grads = [p.grad for p in group["params"]]
            adam(**group, grads=grads, fused=not compiling, foreach=False, capturable=compiling, **ADAM)
    for p in params:
        p.grad = None
    return {name: figure.detach() for name, figure in figures.items()}


@dataclass
class Summary:
    """What train returns. After a resume, the episodes are those of the whole run."""

    global_step: int
    episodic_returns: list[float]
    episodic_lengths: list[int]
    losses: dict[str, float]  # means over the last update
    run_dir: Path


def train(args: Args) -> Summary:
    """[paper] Algorithm 1: collect a batch, estimate its advantages, and learn from it for a few epochs."""
    args = resolve_args(args)
    device, rng = set_up_torch(args), seed_everything(args.seed)
    agent = Agent(*get_spaces(args), args).to(device)
    optimizer = [
        make_adam([*agent.trunk.parameters(), *agent.actor.parameters()]),
        make_adam(agent.critic.parameters()),
    ]
    value_rate = args.learning_rate if args.value_learning_rate is None else args.value_learning_rate
    update = compile_update(optimizer) if args.compile else update_minibatch

    T, N = args.num_steps, args.num_envs
    check_memory(args, bytes_per_step=(12 if agent.pixels else 8) * np.prod(agent.obs_shape), device=device)
    observations, next_observations = np.zeros((2, T, N, *agent.obs_shape), agent.obs_dtype)
    actions = np.zeros((T, N, len(agent.low)), np.float32)  # unit samples: scaling back could round to 0 or 1
    rewards = np.zeros((T, N), np.float32)
    terminated, truncated = np.zeros((2, T, N), bool)
    discounted = np.zeros(N)

    def to_rows(array: Any) -> Tensor:  # [T, N, ...] to [B, ...]
        return torch.as_tensor(array, device=device).flatten(0, 1)

    with closing(make_envs(args)) as envs, open_run(args, agent, optimizer, rng) as run:
        raw_obs, _ = envs.reset(seed=make_env_seeds(args.seed, run.global_step, N))
        obs = agent.preprocess(check_finite(raw_obs, "observation", run.global_step), learn=True)
        while run.has_work:
            progress = run.global_step / (args.num_iterations * args.batch_size)
            rate_factor = 1 - progress if args.anneal_lr else 1  # [paper] for Atari, [practice] elsewhere
            optimizer[0]["lr"].fill_(rate_factor * args.learning_rate)
            optimizer[1]["lr"].fill_(rate_factor * value_rate)

            # 1. Collect T steps from each of the N environments.
            act = agent.make_actor(rng)
            episodes = []
            for t in range(T):
                observations[t] = obs
                actions[t] = act(obs)
                raw_obs, rewards[t], terminated[t], truncated[t], info = envs.step(agent.to_env(actions[t]))
                run.global_step += N
                check_finite(rewards[t], "reward", run.global_step)
                obs = agent.preprocess(check_finite(raw_obs, "observation", run.global_step), learn=True)
                next_observations[t] = obs
                for i in (terminated[t] | truncated[t]).nonzero()[0]:
                    # obs[i] already belongs to the next episode, so fetch the true successor.
                    final_obs = check_finite(info["final_obs"][i], "observation", run.global_step)
                    next_observations[t, i] = agent.preprocess(final_obs)
                    totals = info["final_info"]["totals"]
                    episodes.append((run.global_step - N + 1 + i, totals["r"][i], totals["l"][i]))

            # 2. Estimate advantages. [speed] The policy has not changed yet, so one pass scores the batch.
            with torch.no_grad():
                batch_obs, batch_actions = to_rows(observations), to_rows(actions)
                log_probs, _, batch_values = agent(batch_obs, batch_actions)
                values = batch_values.view(T, N).cpu().numpy()
                next_values = agent.value(to_rows(next_observations)).view(T, N).cpu().numpy()
            if args.norm_reward:
                stats = agent.statistics["return"]
                rewards[:] = scale_rewards(rewards, terminated | truncated, discounted, stats, args.gamma)
            advantages = compute_gae(rewards, values, next_values, terminated, truncated, args.gamma, args.gae_lambda)
            returns = advantages + values
            batch = Batch(batch_obs, batch_actions, log_probs, batch_values, to_rows(advantages), to_rows(returns))

            # 3. Update. Each epoch shuffles the batch and deals it out in minibatches.
            shuffles = torch.cat([torch.randperm(args.batch_size) for _ in range(args.update_epochs)])
            history = []
            for rows in shuffles.to(device).split(args.minibatch_size):
                figures = update(agent, optimizer, batch, rows, args)
                history.append(torch.stack(list(figures.values())))
                if args.target_kl is not None and figures["approx_kl"] > args.target_kl:  # [practice]
                    break

            # 4. Log and save.
            losses = dict(zip(figures, torch.stack(history).mean(0).tolist(), strict=True))
            log_iteration(run, episodes, losses, values, returns)
            save_if_due(run)
    return summarize(run)


# That is all of PPO. The rest evaluates agents, keeps runs and checks arguments.

FORMAT_VERSION = 1
ADAM_STATE = ("exp_avgs", "exp_avg_sqs", "state_steps")
EPISODES_HEADER = "global_step,episodic_return,episodic_length\n"


class RunError(Exception):
    """A fault that the user can put right. The command line prints it without a traceback."""


@contextmanager
def explain(errors: Any, problem: str) -> Iterator[None]:
    try:
        yield
    except errors as error:
        first_line = str(error).strip().partition("\n")[0]
        raise RunError(f"{problem}: {first_line}") from error


def check_finite(value: Any, name: str, step: int) -> Any:
    if not np.isfinite(value).all():
        raise RunError(f"the {name} is NaN or infinite at step {step}; the last checkpoint is untouched")
    return value


def load_agent(path: str | Path, device: str = "cpu") -> tuple[Agent, Args]:
    """A saved agent, ready for agent.predict(obs), and its settings, ready for make_env(args)."""
    args = resolve_args(Args(evaluate=Path(path), device=device))
    assert args.evaluate is not None
    return restore_agent(args, load_checkpoint(args.evaluate)), replace(args, evaluate=None)


def restore_agent(args: Args, checkpoint: dict[str, Any], agent: Agent | None = None) -> Agent:
    agent = agent or Agent(*get_spaces(args), args).to(choose_device(args))
    with explain(RuntimeError, f"{args.evaluate or args.resume} does not fit this network and {args.env_id}"):
        agent.load_state_dict(checkpoint["agent"])
    for name, stats in agent.statistics.items():
        vars(stats).update({key: value.numpy()[()] for key, value in checkpoint["statistics"][name].items()})
    return agent


def play_episode(args: Args, agent: Agent, seed: int, video: Path | None = None) -> tuple[float, bool]:
    """The raw return of one whole episode in a new environment, and whether the step cap ended it."""
    rng = None if args.deterministic else np.random.default_rng([seed, 1])  # not the environment's stream
    with ExitStack() as stack:
        env = stack.enter_context(make_env(args, "rgb_array" if video else "human" if args.render else None))
        obs, _ = env.reset(seed=seed)
        if video:
            import imageio.v2 as imageio

            video.parent.mkdir(parents=True, exist_ok=True)
            fps = env.metadata.get("render_fps", 30) / (args.action_repeat if agent.pixels else 1)
            film = stack.enter_context(imageio.get_writer(video.absolute(), fps=fps, macro_block_size=2))
        for step in range(args.eval_max_steps):
            check_finite(gym.spaces.flatten(env.observation_space, obs), "observation", step)
            if video:
                film.append_data(np.asarray(env.render()))
            obs, _, terminated, truncated, _ = env.step(agent.predict(obs, rng))
            if terminated or truncated:
                break
        return float(env.get_wrapper_attr("episode_returns")), not (terminated or truncated)


def evaluate(args: Args) -> list[float]:
    """Play the checkpoint args.evaluate, print its score, and return each episode's return."""
    args = resolve_args(args)
    assert args.evaluate is not None
    set_up_torch(args)
    seed_everything(args.seed)
    checkpoint = load_checkpoint(args.evaluate)
    agent = restore_agent(args, checkpoint)
    check_rendering(args, agent)
    mode = "deterministic" if args.deterministic else "sampled"
    folder = (args.run_dir or args.evaluate.parent) / "videos"
    results = []
    seeds = make_env_seeds(args.seed, checkpoint["global_step"] + 1, args.eval_episodes)
    for number, seed in enumerate(tqdm(seeds, unit="episode", disable=None), 1):
        video = folder / f"eval-{checkpoint['global_step']:09d}-{mode}-seed{args.seed}-{number}.mp4"
        results.append(play_episode(args, agent, seed, video if args.capture_video else None))
    returns, capped = zip(*results, strict=True)
    if not np.isfinite(returns).all():
        raise RunError(f"{args.env_id} gave a NaN or infinite reward")
    print(f"{args.env_id}: mean return {np.mean(returns):.2f}, standard deviation {np.std(returns):.2f}", end="")
    print(f", over {len(returns)} episodes with {mode} actions")
    if any(capped):
        print(f"{sum(capped)} of them were cut off at a cap (--eval-max-steps is {args.eval_max_steps})")
    if args.capture_video:
        print(f"Videos are in {folder}")
    return list(returns)


@dataclass
class Run:
    """What logging and saving need to know about a run in progress."""

    args: Args
    agent: Agent
    optimizer: list[dict[str, Any]]
    rng: np.random.Generator
    folder: Path
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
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
    writer: SummaryWriter = field(init=False)
    bar: tqdm = field(init=False)

    @property
    def last_step(self) -> int:
        return self.args.total_timesteps - (self.args.total_timesteps - self.global_step) % self.args.batch_size

    @property
    def has_work(self) -> bool:
        return self.global_step < min(self.last_step, self.args.stop_at or self.last_step) and not self.stop_signal


PROGRESS = ("run_id", "global_step", "num_episodes", "recent_returns", "best", "losses")


@contextmanager
def open_run(args: Args, agent: Agent, optimizer: list[dict[str, Any]], rng: np.random.Generator) -> Iterator[Run]:
    """Start or restore a run, hold its folder and logs while it trains, and say how it ended."""
    name = f"{args.env_id}__{args.exp_name}__{args.seed}__{datetime.now():%Y%m%d-%H%M%S-%f}"
    run = Run(args, agent, optimizer, rng, args.resume or args.run_dir or Path("runs", re.sub(r"[^\w.-]", "_", name)))
    check_rendering(args, agent)
    writing = partial(explain, OSError, f"cannot write to {run.folder}")
    with ExitStack() as stack:
        with writing(), explain(filelock.Timeout, f"another process is training in {run.folder}"):
            run.folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(run.folder / ".lock", timeout=0))
            if args.resume:
                restore_run(run)
            elif any(any(run.folder.glob(kept)) for kept in ("checkpoint.pt", "best.pt", "episodes.csv", "events.*")):
                raise RunError(f"{run.folder} already holds a run: --resume it, or choose another --run-dir")
        if args.track:
            stack.callback(start_tracking(run).finish)
        stack.enter_context(defer_signals(run))
        with writing():
            if not args.resume:
                write_checkpoint(run.folder / "checkpoint.pt", make_checkpoint(run))
            rewind_logs(run)
            run.writer = SummaryWriter(str(run.folder), purge_step=run.global_step + 1, max_queue=1000)
            stack.callback(writing()(run.writer.close))
            settings = json.dumps(get_settings(args), indent=2, ensure_ascii=False)
            run.writer.add_text("hyperparameters", indent(settings, "    "), run.global_step + 1)
        device = optimizer[0]["lr"].device
        print(f"{args.env_id} on {device}: step {run.global_step} of {run.last_step}, in {run.folder}", flush=True)
        run.bar = stack.enter_context(tqdm(initial=run.global_step, total=run.last_step, unit="step", disable=None))
        run.start_step = run.saved_step = run.global_step
        run.start_time = time.perf_counter()
        yield run
        if run.saved_step < run.global_step:
            save_run(run)

    if run.recent_returns:
        print(f"Mean return of the last {len(run.recent_returns)} episodes: {np.mean(run.recent_returns):.2f}")
    if run.global_step >= run.last_step:
        print(f"The run is finished at step {run.global_step}. A larger --total-timesteps extends it.")
    else:
        command = [sys.executable, __file__, f"--resume={run.folder}", *([f"--device={device}"] if args.device else [])]
        join = subprocess.list2cmdline if os.name == "nt" else shlex.join
        print(f"Saved at step {run.global_step}. To carry on:\n{join(command)}")
    if run.stop_signal:
        raise KeyboardInterrupt if run.stop_signal == signal.SIGINT else SystemExit(128 + run.stop_signal)


@contextmanager
def defer_signals(run: Run) -> Iterator[None]:
    """Let the iteration finish and save after Ctrl-C or SIGTERM. A second Ctrl-C quits at once."""

    def request_stop(number: int, _frame: Any) -> None:
        run.stop_signal = number
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        with suppress(OSError):  # Ctrl-C may have ended the reader of a pipe too
            os.write(2, b"\nSaving at the end of this iteration. Ctrl-C again quits without saving.\n")

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, request_stop))
        yield


def start_tracking(run: Run) -> Any:
    with explain(ImportError, "--track needs `pip install wandb`"):
        import wandb
    with explain(wandb.Error, "--track cannot start"):
        return wandb.init(
            project=run.args.wandb_project_name,
            entity=run.args.wandb_entity,
            id=run.run_id,
            name=run.folder.name,
            dir=run.folder,
            config=get_settings(run.args),
            resume="allow",
            sync_tensorboard=True,
        )


def log_iteration(
    run: Run, episodes: list[Any], losses: dict[str, float], values: np.ndarray, returns: np.ndarray
) -> None:
    for name, value in {"reward": [score for _, score, _ in episodes], **losses}.items():
        check_finite(value, name, run.global_step)
    explained = 1 - np.var(returns - values) / np.var(returns) if np.var(returns) else np.nan
    run.losses = losses | {"explained_variance": float(explained)}
    scalars = {f"losses/{name}": loss for name, loss in run.losses.items()}
    scalars["charts/learning_rate"] = run.optimizer[0]["lr"].item()
    scalars["charts/SPS"] = (run.global_step - run.start_step) / (time.perf_counter() - run.start_time)
    with explain(OSError, f"cannot write to {run.folder}"), open(run.folder / "episodes.csv", "a") as table:
        for step, score, length in episodes:
            table.write(f"{step},{float(score)},{length}\n")
            log_scalars(run, {"charts/episodic_return": score, "charts/episodic_length": length}, step)
        log_scalars(run, scalars, run.global_step)
        run.writer.flush()

    run.num_episodes += len(episodes)
    run.recent_returns = (run.recent_returns + [float(score) for _, score, _ in episodes])[-100:]
    if run.recent_returns:
        window = (len(run.recent_returns), fmean(run.recent_returns))
        run.bar.set_postfix_str(f"return {window[1]:.1f}", refresh=False)
        if window > run.best:  # a fuller window wins, so that a few lucky early episodes cannot
            run.best = window
            run.unsaved_best = make_checkpoint(run)
    run.bar.update(run.args.batch_size)


def log_scalars(run: Run, scalars: dict[str, float], step: int) -> None:
    """[speed] add_scalar for several tags in one record."""
    assert run.writer.file_writer is not None
    values = [{"tag": tag, "simple_value": float(value)} for tag, value in scalars.items()]
    run.writer.file_writer.add_event(Event(summary={"value": values}), step)


def save_if_due(run: Run) -> None:
    if run.global_step // run.args.checkpoint_every > run.saved_step // run.args.checkpoint_every:
        save_run(run)


def save_run(run: Run) -> None:
    with explain(OSError, f"cannot write to {run.folder}, where the last checkpoint is untouched"):
        if run.unsaved_best:
            write_checkpoint(run.folder / "best.pt", run.unsaved_best)
        write_checkpoint(run.folder / "checkpoint.pt", make_checkpoint(run))
    run.saved_step, run.unsaved_best = run.global_step, None
    if run.args.capture_video and not run.stop_signal:
        video = run.folder / "videos" / f"train-{run.global_step:09d}.mp4"
        try:
            with private_randomness():
                play_episode(run.args, run.agent, run.global_step, video)
        except Exception as error:  # no video is worth a run
            tqdm.write(f"No video at step {run.global_step}: {error!r}", sys.stderr)


def summarize(run: Run) -> Summary:
    episodes = read_episodes(run)
    returns, lengths = [score for _, score, _ in episodes], [length for _, _, length in episodes]
    return Summary(run.global_step, returns, lengths, run.losses, run.folder)


def make_checkpoint(run: Run) -> dict[str, Any]:
    """A copy of the run in CPU tensors and plain Python, which is all that weights_only loading takes."""
    return {
        "format_version": FORMAT_VERSION,
        "script": SCRIPT,
        "settings": get_settings(run.args),
        "agent": {name: value.to("cpu", copy=True) for name, value in run.agent.state_dict().items()},
        "optimizer": [value.to("cpu", copy=True) for value in get_adam_state(run.optimizer)],
        "statistics": {
            name: {key: torch.tensor(value, dtype=torch.float64) for key, value in vars(stats).items()}
            for name, stats in run.agent.statistics.items()
        },
        "torch_rng": torch.get_rng_state(),
        "numpy_rng": run.rng.bit_generator.state,
        **{name: getattr(run, name) for name in PROGRESS},
    }


def get_adam_state(optimizer: list[dict[str, Any]]) -> list[Tensor]:
    return [value for group in optimizer for name in ADAM_STATE for value in group[name]]


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    data = BytesIO()
    torch.save(checkpoint, data)
    write_whole(path, data.getvalue())


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file in one move, so that a kill or a full disk leaves the old one."""
    temporary = path.with_suffix(".tmp")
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
    return checkpoint


def restore_run(run: Run) -> None:
    checkpoint = load_checkpoint(run.folder / "checkpoint.pt")
    if run.args.total_timesteps < checkpoint["global_step"]:
        raise RunError(f"--total-timesteps is below step {checkpoint['global_step']}, which the run has reached")
    restore_agent(run.args, checkpoint, run.agent)
    for value, saved in zip(get_adam_state(run.optimizer), checkpoint["optimizer"], strict=True):
        value.copy_(saved)
    for name in PROGRESS:
        setattr(run, name, checkpoint[name])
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
    """Drop whatever a killed run logged after its last checkpoint."""
    episodes = read_episodes(run)
    run.num_episodes = len(episodes)
    rows = "".join(f"{step},{score},{length}\n" for step, score, length in episodes)
    write_whole(run.folder / "episodes.csv", (EPISODES_HEADER + rows).encode())
    for path in run.folder.glob("events.out.tfevents.*"):
        records = RawEventFileLoader(str(path)).Load()
        kept = takewhile(lambda record: Event.FromString(record).step <= run.global_step, records)
        os.truncate(path, sum(len(record) + 16 for record in kept))  # 16 bytes frame each record


def seed_everything(seed: int) -> np.random.Generator:
    """Seed the global generators, which some environments use, and return the one that samples actions."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


def make_env_seeds(seed: int, step: int, count: int) -> list[Any]:
    """Independent seeds. With seed + i, the runs of seeds 1 and 2 would share all but one environment."""
    return (np.random.SeedSequence(seed, spawn_key=[step]).generate_state(count) >> 1).tolist()


@contextmanager
def private_randomness() -> Iterator[None]:
    """Put the global generators back afterwards, so that filming cannot change what training learns."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def choose_device(args: Args) -> torch.device:
    name = args.device or ("cuda" if args.cuda and torch.cuda.is_available() else "cpu")
    with explain((RuntimeError, AssertionError, ImportError), f"--device {name} cannot be used"):
        torch.zeros(1, device=name).cpu()
    return torch.device(name)


def set_up_torch(args: Args) -> torch.device:
    if args.num_threads:
        torch.set_num_threads(args.num_threads)
    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.backends.cudnn.benchmark = not args.torch_deterministic
    return choose_device(args)


def compile_update(optimizer: list[dict[str, Any]]) -> Callable[..., dict[str, Tensor]]:
    """update_minibatch as one graph: gradient, clipping and Adam. A GPU replays it as a CUDA graph."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    device = optimizer[0]["lr"].device
    if device.type == "cpu":
        with explain(RuntimeError, "--compile needs a C++ compiler"):
            get_cpp_compiler()
    torch.compiler.reset()  # or a sweep in one process would run into the limit on recompilations
    torch._dynamo.config.trace_autograd_ops = True  # lets backward() into the graph
    for value in get_adam_state(optimizer) + [group["lr"] for group in optimizer]:
        torch._dynamo.mark_static_address(value)  # a CUDA graph may change only tensors that stay put
    mode = "reduce-overhead" if device.type == "cuda" else None
    return torch.compile(update_minibatch, fullgraph=True, dynamic=False, mode=mode)


def get_names(*groups: Any) -> set[str]:
    return {option.name for group in groups for option in fields(group)}


def get_settings(args: Args) -> dict[str, Any]:
    """What a checkpoint keeps of the arguments: all but those that speak of one call."""
    dropped = get_names(EvalArgs) | {"device", "run_dir", "stop_at", "resume", "typed_flags"}
    settings = {name: value for name, value in vars(args).items() if name not in dropped}
    with explain(AttributeError, "settings must be numbers, text, lists or dicts"):
        return json.loads(json.dumps(settings, default=lambda value: value.tolist()))  # NumPy to plain Python


def resolve_args(args: Args) -> Args:
    """Fill in a checkpoint's settings, and refuse any flag that could not take effect."""
    args = replace(args)
    paths = (args.run_dir, args.resume, args.evaluate)
    args.run_dir, args.resume, args.evaluate = (Path(path).expanduser() if path else None for path in paths)
    defaults, settings = vars(Args()), get_settings(args)
    given = {name for name, value in vars(args).items() if name in args.typed_flags or value != defaults[name]}
    source = args.evaluate or (args.resume and args.resume / "checkpoint.pt")
    saved = load_checkpoint(source)["settings"] if source else settings
    changed = {name for name in given if name not in saved or saved[name] != settings[name]}

    if args.evaluate:
        saved |= {"capture_video": False, "cuda": True}  # how it trained does not decide these
        usable = {"env_id", "env_kwargs", "seed", "cuda", "device", "num_threads", "torch_deterministic"}
        usable |= get_names(EvalArgs) | {"precision", "capture_video", "run_dir", "typed_flags"}
        refuse(changed - usable, "has no effect with --evaluate")
    else:
        usable = {"eval_max_steps", "deterministic"} if args.capture_video or saved["capture_video"] else set()
        refuse((changed & get_names(EvalArgs)) - usable, "needs --evaluate")
    if args.resume:
        moved = {"run_dir"} if args.run_dir not in (None, args.resume) else set()
        refuse((changed & get_names(TaskArgs)) | moved, "cannot change on --resume")

    inherited = {name: saved[name] for name in (settings.keys() & saved.keys()) - given}
    args = replace(args, **settings | inherited)
    check_args(args)
    return args


def refuse(names: Iterable[str], reason: str) -> None:
    for name in sorted(names):
        raise RunError(f"--{name.replace('_', '-')} {reason}")


def check_args(args: Args) -> None:
    """Refuse values that cannot work. A flag that this script lacks is passed over."""

    def require(names: str, holds: Callable[[Any], bool], reason: str) -> None:
        values = {name: getattr(args, name, None) for name in names.split()}
        refuse((name for name, value in values.items() if value is not None and not holds(value)), reason)

    counts = "total_timesteps num_envs num_steps num_minibatches update_epochs num_threads checkpoint_every"
    counts += " stop_at eval_episodes eval_max_steps frame_stack action_repeat"
    require(counts, lambda count: isinstance(count, int) and count > 0, "must be a whole number above 0")
    require("hidden_sizes", lambda sizes: all(size > 0 for size in sizes), "must all be above 0")
    require("clip_coef max_grad_norm target_kl", lambda value: value > 0, "must be above 0")
    weights = "learning_rate value_learning_rate ent_coef vf_coef"
    require(weights, lambda value: 0 <= value < np.inf, "must be a finite number, 0 or more")
    require("policy_bias", np.isfinite, "must be a finite number")
    require("gamma gae_lambda", lambda value: 0 <= value <= 1, "must be from 0 to 1")
    require("seed", lambda seed: 0 <= seed < 2**32, "must be from 0 to 2**32 - 1")
    require("env_kwargs", lambda value: isinstance(value, dict), 'must be a JSON object, like {"size": 5}')
    batch = f"the batch of {args.batch_size} (--num-envs times --num-steps)"
    require("total_timesteps", lambda total: total >= args.batch_size, f"is less than {batch}")
    require("num_minibatches", lambda count: args.batch_size % count == 0, f"does not divide {batch}")
    require("num_minibatches", lambda count: count < args.batch_size, f"leaves single samples from {batch}")
    require("render", lambda render: not (render and args.capture_video), "and --capture-video need separate calls")


def check_memory(args: Args, bytes_per_step: Any, device: torch.device) -> None:
    # Beside its observations a step has actions, values, flags and a place in each shuffle.
    needed = args.batch_size * (int(bytes_per_step) + 100 + 16 * args.update_epochs)
    free = psutil.virtual_memory().available
    if device.type == "cuda":
        free = min(free, torch.cuda.mem_get_info(device)[0])
    if needed > free:
        sizes = f"{needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free"
        raise RunError(f"the rollout needs {sizes}: lower --num-envs or --num-steps")


def check_rendering(args: Args, agent: Agent) -> None:
    """Find out now, and not hours in, that a window or a video cannot be had."""
    headless = sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY"))
    if args.render and headless:
        raise RunError("--render needs a display; --capture-video works without one")
    if not (args.render or args.capture_video):
        return
    if headless:
        os.environ.setdefault("MUJOCO_GL", "egl")  # MuJoCo's default needs a display
    if args.capture_video and not (find_spec("imageio") and find_spec("imageio_ffmpeg")):
        raise RunError("--capture-video needs `pip install imageio imageio-ffmpeg`")
    with private_randomness(), TemporaryDirectory() as folder:
        with make_env(args) as env:
            if not {"rgb_array", "human" if args.render else None} & set(env.metadata.get("render_modes", ())):
                raise RunError(f"{args.env_id} cannot be shown: it has no rgb_array render mode")
        errors = gym.error.Error if ":" in args.env_id else Exception  # a user's bug keeps its traceback
        with explain(errors, f"{args.env_id} cannot be shown"):
            video = Path(folder, "trial.mp4") if args.capture_video else None
            play_episode(replace(args, eval_max_steps=1), agent, 0, video)


def probe_env(args: Args) -> gym.Env:
    """The bare environment, already closed. Mistakes in naming it are explained; its own errors are not."""
    if args.env_id.count(":") > 1 or args.env_id.startswith((":", ".")):
        raise RunError(f"--env-id {args.env_id} must look like Name-v0 or module:Name-v0")
    module = args.env_id.rpartition(":")[0]
    try:
        env = gym.make(args.env_id, **args.env_kwargs)
    except gym.error.Error as error:
        atari = SCRIPT != "ppo_atari" and re.search(r"ALE/|NoFrameskip|(Breakout|Pong)-v", args.env_id)
        raise RunError(f"{args.env_id}: {'Atari games need ppo_atari.py' if atari else error}") from error
    except ImportError as error:
        if module and not f"{module}.".startswith(f"{getattr(error.__cause__, 'name', None)}."):
            raise
        raise RunError(f"{args.env_id}: {error.__cause__ or error}") from error
    except TypeError as error:
        mismatch = re.search(r"__init__\(\) (got an unexpected keyword|missing \d+ required)", str(error))
        if not mismatch or ("keyword" in mismatch[1] and not any(f"'{key}'" in str(error) for key in args.env_kwargs)):
            raise
        raise RunError(f"--env-kwargs does not suit {args.env_id}: {error.__cause__ or error}") from error
    env.close()
    return env


def suggest_script(env: gym.Env) -> str:
    if isinstance(env.action_space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return "use ppo_discrete.py"
    return "use ppo_continuous_beta.py" if isinstance(env.action_space, gym.spaces.Box) else "wrap its actions"


def get_spaces(args: Args) -> tuple[gym.Space, gym.Space]:
    """The spaces that the agent works in, after make_env's wrappers, if this script can handle them."""
    probe_env(args)
    env = make_env(args)
    env.close()
    space = env.action_space
    if not isinstance(space, gym.spaces.Box):
        raise RunError(f"{args.env_id} has {type(space).__name__} actions, not Box: {suggest_script(env)}")
    if not np.issubdtype(space.dtype, np.floating):
        raise RunError(f"{args.env_id} has whole-number actions: make them MultiDiscrete and use ppo_discrete.py")
    unbounded = np.flatnonzero(np.maximum(abs(space.low), abs(space.high)).astype(float) > 1e30).tolist()
    if unbounded:
        raise RunError(f"a Beta policy needs real action bounds, and {args.env_id} has none in dimensions {unbounded}")
    if not env.observation_space.is_np_flattenable:
        raise RunError(f"{args.env_id} has observations of no fixed size: {env.observation_space}")
    if not is_image(env.observation_space):
        changed = [name for name in ("frame_stack", "action_repeat") if getattr(args, name) != getattr(Args, name)]
        refuse(changed, f"is for image observations, which {args.env_id} does not have")
    return env.observation_space, space


def parse_args(argv: list[str]) -> Args:
    def merge(task: TaskArgs, ppo: PPOArgs, run: RunArgs, evaluation: EvalArgs) -> Args:
        return Args(**vars(task), **vars(ppo), **vars(run), **vars(evaluation))

    args = tyro.cli(merge, args=argv, description=__doc__, config=(tyro.conf.OmitArgPrefixes,))
    flags = [word[2:].partition("=")[0].replace("-", "_") for word in argv if word.startswith("--")]
    return replace(args, typed_flags=tuple(flag.removeprefix("no_") for flag in flags))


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


if __name__ == "__main__":
    main()

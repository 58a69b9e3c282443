# /// script
# requires-python = ">=3.11"
# dependencies = ["filelock>=3.13", "gymnasium>=1.4", "numpy>=2.0", "tensorboard>=2.21",
#     "torch>=2.11", "tqdm>=4.66", "tyro>=1.0"]
# ///
"""PPO for bounded continuous actions: python ppo_continuous_beta.py --env-id HalfCheetah-v5

Equation numbers are from Schulman et al. 2017, arxiv.org/abs/1707.06347. [practice] marks what the
paper lacks. The Beta policy is from Chou et al. 2017. Shapes: T steps, N environments, B samples.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import groupby, islice, pairwise
from numbers import Real
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Beta, Distribution, Independent

SCRIPT = "ppo_continuous_beta"
RunError = gym.error.Error  # a class of our own could not come back from a spawned worker


@dataclass
class TaskArgs:  # what is learnt, and by which network; fixed for the life of a run
    env_id: str = "Pendulum-v1"  # a Gymnasium id, or module:Name-v0 for your own
    env_kwargs: dict = field(default_factory=dict)  # passed to the environment
    exp_name: str = SCRIPT  # a label for the run's folder
    seed: int = 1  # repeats exactly on a CPU
    hidden_sizes: tuple[int, ...] = (64, 64)  # widths of the hidden layers
    policy_bias: float = 1.5  # a larger one starts out exploring nearer the middle
    concentration_power: float = 1.5  # a larger one lets the noise shrink sooner
    norm_obs: bool = True  # centre and scale each feature of an observation
    squash_obs: bool = True  # and then bend far values inward
    norm_reward: bool = True  # divide rewards by the size of the return
    conv: bool = True  # read images with a convolution
    frame_stack: int = 1  # for images: frames that the agent sees
    action_repeat: int = 1  # for images: environment steps in an agent step
    greyscale: bool | None = False  # for images: average the channels; None does so for RGB


@dataclass
class PPOArgs:  # how it is learnt; Args, further down, joins both with the flags for running
    total_timesteps: int = 1_000_000  # rounded down to whole batches
    optimizer: Literal["muon", "adam"] = "muon"  # for vectors; images and the paper have Adam
    learning_rate: float = 1e-3  # the size of its steps
    value_learning_rate: float | None = None  # the critic's, if it differs
    anneal_lr: bool = True  # lower the rate linearly to zero
    num_envs: int = 16  # environments stepped side by side (N)
    num_steps: int = 128  # steps of each in a batch (T)
    num_minibatches: int = 8  # gradient steps in an epoch
    update_epochs: int = 10  # passes over each batch
    gamma: float = 0.993  # the discount
    gae_lambda: float = 0.95  # 0 trusts the critic, 1 trusts the rewards
    norm_adv: bool = True  # standardise advantages in each minibatch
    clip_coef: float = 0.2  # how far the probability ratio may leave 1
    clip_vloss: bool = False  # clip the value's change by as much
    ent_coef: float = 0.0  # weight of the entropy bonus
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
        agent = Agent(envs.get_attr("whole_space")[0], envs.single_action_space, args).to(device)
        optimizer = make_optimizer(agent, args)
        for group in optimizer.param_groups:
            group["initial_lr"] = group["lr"]
        kept = {"agent": agent, "optimizer": optimizer}  # saved and resumed; add your own
        step = restore(kept, args) if args.resume or args.init_from else 0
        if yield_start:
            yield Iteration(step, agent, kept)

        obs, _ = envs.reset(seed=make_seeds(args.seed, step, args.num_envs))
        last_step = args.total_timesteps // args.batch_size * args.batch_size
        while step + args.batch_size <= args.total_timesteps:
            if args.anneal_lr:
                for group in optimizer.param_groups:
                    group["lr"] = group["initial_lr"] * (1 - step / last_step)

            # 1. Play the current policy for T steps in each of N environments.
            rollout, obs, episodes, infos = collect(envs, agent, obs, step, args)
            step += args.batch_size
            if args.norm_obs:  # [practice]
                agent.measure(rollout.obs)
            if args.norm_reward:  # [practice]
                rollout.rewards[:] = agent.scale_rewards(rollout, episodes, args.gamma)

            # 2. Estimate how much better each action did than the critic expected.
            batch = make_batch(agent, rollout, args)

            # 3. Make the better actions likelier, without moving the policy far.
            losses = update(agent, optimizer, batch, args)

            logs = {"charts/learning_rate": optimizer.param_groups[0]["lr"]}  # each gets a curve
            yield Iteration(step, agent, kept, episodes, infos, losses, logs, batch)


class Rollout(NamedTuple):
    """Arrays [T, N, ...]. Entry [t, i] is one whole transition of environment i, in raw units."""

    obs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray  # the task ended: nothing follows
    truncated: np.ndarray  # a time limit ended it: the world would have gone on


def collect(envs: Any, agent: Agent, obs: np.ndarray, step: int, args: Args) -> tuple:
    """Returns the rollout, the observations to go on from, and the episodes that ended."""
    rows, episodes, infos, device = [], [], [], agent.device
    for _ in range(args.num_steps):
        with torch.inference_mode():
            inputs = torch.as_tensor(agent.normalize(obs), device=device)
            policy, _ = agent.policy_and_value(inputs, acting=True)
            actions = policy.sample().cpu().numpy()
        next_obs, rewards, terminated, truncated, info = envs.step(agent.to_env(actions))
        for name, value in [("observation", next_obs), ("reward", rewards)]:
            require(np.isfinite(value).all(), f"the {name} is NaN or infinite at step {step}")

        # Where an episode ended, next_obs already shows the next one. Store the true successor.
        successors = next_obs.copy()
        for i in np.flatnonzero(terminated | truncated).tolist():
            successors[i] = info["final_obs"][i]
            score, length, numbers = info["final_info"]["episode"][i]
            episodes.append((step + i + 1, score, length))
            infos.append(numbers)

        rows.append((obs, actions, rewards.astype(np.float32), successors, terminated, truncated))
        obs = next_obs
        step += args.num_envs
    return Rollout(*map(np.array, zip(*rows, strict=True))), obs, episodes, infos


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


@torch.no_grad()
def make_batch(agent: Agent, rollout: Rollout, args: Args) -> Batch:
    """The weights have not moved since the rollout began, so one pass scores all of it."""
    _, next_values = agent.policy_and_value(agent.to_rows(agent.normalize(rollout.next_obs)))
    obs, actions = agent.to_rows(agent.normalize(rollout.obs)), agent.to_rows(rollout.actions)
    policy, values = agent.policy_and_value(obs)

    value_grid = values.view(rollout.rewards.shape).cpu().numpy()  # [T, N]
    next_value_grid = next_values.view(rollout.rewards.shape).cpu().numpy()
    estimates = compute_gae(rollout, value_grid, next_value_grid, args.gamma, args.gae_lambda)
    advantages = agent.to_rows(estimates)
    returns = advantages + values  # the critic's targets
    return Batch(obs, actions, policy.log_prob(actions), values, advantages, returns)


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
        self.pixels = args.conv and is_image(observation_space)
        self.norm_obs, self.squash_obs = args.norm_obs, args.squash_obs
        self.centre, self.log_spread = Mean(), Mean()  # of each feature
        self.level, self.log_return = Mean(), Mean()  # of the rewards
        self.lengths: set[int] = set()  # of the episodes so far
        self.lengths_differ: Any = nn.Buffer(torch.tensor(False))
        self.return_so_far = np.zeros(())  # in each episode in progress
        is_box = isinstance(action_space, spaces.Box) and action_space.low.dtype.kind == "f"
        require(is_box, f"{action_space} needs ppo_discrete.py or recipes/mixed-actions.diff")
        self.power = args.concentration_power

        self.trunk = conv_trunk(observation_space.shape) if self.pixels else nn.Sequential()
        inputs = self.trunk(torch.zeros(1, spaces.flatdim(observation_space))).shape[1]
        sizes = [inputs, *args.hidden_sizes]  # for HalfCheetah 17, 64, 64
        head = orthogonal(nn.Linear(sizes[-1], 2 * action_space.low.size), 0.01, args.policy_bias)
        self.actor = tanh_layers(sizes).append(head)
        self.critic = tanh_layers(sizes).append(orthogonal(nn.Linear(sizes[-1], 1), 1.0))

    def policy_and_value(self, obs: Tensor, acting: bool = False) -> tuple[Distribution, Any]:
        """The rollout, the update and evaluation all call this. Acting needs no value."""
        features = self.trunk(obs)
        values = None if acting else self.critic(features).squeeze(-1)  # [B]
        # Concentrations above 1 give one peak. [practice] The power lets them grow large.
        concentrations = nn.functional.softplus(self.actor(features)) ** self.power + 1
        alpha, beta = concentrations.chunk(2, -1)  # each [B, K], for actions of K dimensions
        parts = Beta(alpha, beta, validate_args=False)
        return Independent(parts, 1, validate_args=False), values  # log-probabilities add over K

    def normalize(self, obs: np.ndarray) -> np.ndarray:
        """[practice] So that the units of an observation do not matter, nor does a wild value."""
        require(np.isfinite(obs).all(), "an observation is NaN or infinite")
        if not self.norm_obs:
            return obs.astype(np.float32) / (255 if self.pixels else 1)
        scaled = np.subtract(obs, self.centre.value, out=np.empty(obs.shape, np.float32))
        scaled *= (self.log_spread.count > 0) / np.exp(self.log_spread.value)  # 0 until it varies
        if self.squash_obs:  # straight near 0, and like a logarithm far out
            scaled = 2 * np.arcsinh(scaled / 2, out=scaled)
        return scaled.clip(-10, 10, out=scaled)  # in place, since a batch of images is large

    def measure(self, obs: np.ndarray) -> None:
        """Each feature's median, and mean distance from it. No one value moves them far."""
        rows = np.concatenate(obs)[:: obs.size // 2_000_000 + 1].astype(float)  # a sample will do
        self.centre.add(np.median(rows, 0, keepdims=True))
        distances = np.ma.masked_equal(abs(rows - self.centre.value), 0)
        cap = 10 * np.exp(np.ma.log(distances).mean(0))  # ten times their geometric mean
        self.log_spread.add(np.ma.log(np.minimum(distances, cap).mean(0, keepdims=True)))

    def scale_rewards(self, rollout: Rollout, episodes: list, gamma: float) -> np.ndarray:
        """Divides them by the usual size of their discounted sum."""
        rewards, sums = rollout.rewards, np.zeros(rollout.rewards.shape)
        self.lengths |= {length for _, _, length in episodes}
        self.lengths_differ |= len(self.lengths) > 1
        if not self.lengths_differ:  # then a constant in every reward changes no choice
            if rewards.min() < rewards.max():  # a steady cost is kept: it drives exploration
                self.level.add(np.median(rewards)[None], memory=10)
            rewards = rewards - self.level.value
        for t, ended in enumerate(rollout.terminated | rollout.truncated):
            sums[t] = gamma * self.return_so_far + rewards[t]
            self.return_so_far = np.where(ended, 0, sums[t])
        logs = np.ma.log(np.sqrt(np.square(sums).mean(0)) * rewards.any(0))  # [N], where it paid
        is_new_scale = abs(logs.mean() - self.log_return.value) > np.log(10)
        self.log_return.add(logs, memory=4 * logs.count() if is_new_scale else np.inf)
        return rewards / np.exp(self.log_return.value)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """The batch keeps the unit sample: scaled there and back, it could round to 0 or 1."""
        space, low = self.action_space, self.action_space.low.astype(float)
        return (low + actions.reshape(-1, *space.shape) * (space.high - low)).astype(space.dtype)

    def to_rows(self, array: np.ndarray) -> Tensor:  # [T, N, ...] to [B, ...]
        return torch.as_tensor(array, device=self.device).flatten(0, 1)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def predict(self, obs: Any, rng: np.random.Generator | None = None) -> Any:
        """The action for an observation from make_env, or for a batch. Given rng, a sample."""
        flat, space = flatten(self.observation_space, obs), self.observation_space
        require(flat.shape[-1] == spaces.flatdim(space), f"the observation does not fit {space}")
        rows = torch.as_tensor(self.normalize(np.atleast_2d(flat)), device=self.device)
        policy, _ = self.policy_and_value(rows)
        with torch.random.fork_rng([self.device] if rows.is_cuda else []):
            if rng:
                torch.manual_seed(rng.integers(2**32))
            actions = self.to_env((policy.sample() if rng else policy.mean).numpy(force=True))
        return actions if flat.ndim > 1 else actions[0]


def make_optimizer(agent: Agent, args: Args) -> torch.optim.Optimizer:
    rate = args.learning_rate if args.value_learning_rate is None else args.value_learning_rate
    others = [part for name, part in agent.named_parameters() if not name.startswith("critic.")]
    groups: list[dict] = [{"params": others}, {"params": agent.critic.parameters(), "lr": rate}]
    heads = [*agent.actor.parameters()][-2:] + [*agent.critic.parameters()][-2:]
    is_muon = args.optimizer == "muon" and not agent.pixels  # Adam learns from images far sooner
    kind: Any = partial(Muon, heads) if is_muon else torch.optim.Adam
    return kind(groups, args.learning_rate, eps=1e-5, fused=True)


class Muon(torch.optim.Adam):
    """[practice] A few directions dominate a layer's gradient. With every singular value set near
    1, the rare ones are learnt as fast (Jordan et al. 2024). Biases and heads take Adam's step."""

    def __init__(self, heads: list, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.heads = set(heads)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.ndim < 2 or weight in self.heads or weight.grad is None:
                    continue
                gradient, beta = weight.grad + group["weight_decay"] * weight, group["betas"][0]
                momentum = gradient.lerp(self.state[weight].get("momentum", 0 * gradient), beta)
                self.state[weight] = {"momentum": momentum, "step": 0}  # loading needs a step
                x = gradient.lerp(momentum, beta).flatten(1)  # Nesterov's, as a matrix
                x /= x.norm() + 1e-7
                for _ in range(5):  # Newton-Schulz: a polynomial in each singular value
                    gram = x @ x.T
                    x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
                weight -= group["lr"] * 0.2 * max(x.shape) ** 0.5 * x.view_as(weight)  # Adam's size
                weight.grad = None  # so that Adam passes it by
        super().step()


def orthogonal(layer: Any, gain: float = 2**0.5, bias: float = 0.0) -> nn.Module:
    """[practice] This keeps the signal's size. A small gain starts the policy out even."""
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.constant_(layer.bias, bias)
    return layer


def tanh_layers(sizes: list[int]) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in pairwise(sizes):
        layers.extend([orthogonal(nn.Linear(inputs, outputs)), nn.Tanh()])
    return layers


def is_image(space: Any) -> bool:
    return space.dtype == np.uint8 and len(space.shape) > 2 and space.high.min() == 255


def conv_trunk(shape: tuple) -> nn.Sequential:
    trunk = nn.Sequential(Pixels(1, shape))
    channels = trunk(torch.zeros(shape).view(1, -1)).shape[1]
    for inputs, outputs, kernel, stride in [(channels, 16, 7, 4), (16, 32, 3, 2), (32, 32, 3, 2)]:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2)
        trunk.extend([orthogonal(convolution), nn.ReLU()])
    return trunk.append(nn.Flatten())


class Pixels(nn.Unflatten):  # rows to [B, channels, height, width]; stacked frames are channels
    def forward(self, obs: Tensor) -> Tensor:
        images = super().forward(obs)
        channel_axis = -1 if images.shape[-1] < min(images.shape[-3:-1]) else 1
        return images.movedim(channel_axis, 1).flatten(1, -3)


class Mean(nn.Module):  # a running one, in NumPy, since not every GPU has float64
    value: Any = 0.0
    count: Any = 0

    def add(self, rows: Any, memory: float = np.inf) -> None:
        """Masked entries do not count, and np.ma.log masks zeros. A short memory lets it fade."""
        self.count = np.minimum(self.count + np.ma.count(rows, 0), memory)
        change = np.ma.filled(rows - self.value, 0).sum(0) / np.maximum(self.count, 1)
        self.value = self.value + change

    def get_extra_state(self) -> Tensor:  # what state_dict holds
        return torch.tensor(np.array(np.broadcast_arrays(self.value, self.count)))

    def set_extra_state(self, state: Tensor) -> None:
        self.value, self.count = state.numpy(force=True).copy()


# ---- Environments


def make_env(args: Args, **more_kwargs: Any) -> gym.Env:
    env = gym.make(args.env_id, **args.env_kwargs | more_kwargs)
    if args.conv and is_image(env.observation_space):
        env = stack_frames(env, args)
    env = gym.wrappers.RecordEpisodeStatistics(env, stats_key="ppo_totals")
    # Your wrappers go here. The logged score is counted above, so it stays raw.
    return env


def stack_frames(env: Any, args: Args) -> gym.Env:
    """[practice] One frame shows no motion, and neighbours differ little."""
    env, shape = gym.wrappers.RepeatAction(env, args.action_repeat), env.observation_space.shape
    if args.greyscale or (args.greyscale is None and shape[-1] == 3):
        axis = -1 if shape[-1] <= shape[-3] else -3
        grey = spaces.Box(0, 255, np.delete(shape, axis).tolist(), np.uint8)
        env = gym.wrappers.TransformObservation(env, lambda x: x.mean(axis).astype(np.uint8), grey)
    env = gym.wrappers.TransformObservation(env, np.copy, None)  # it may redraw one array
    return gym.wrappers.FrameStackObservation(env, args.frame_stack)


def flatten(space: Any, obs: Any) -> Any:
    """An observation as a vector, or a batch of them as rows."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        if isinstance(obs, list) and isinstance(obs[0], dict | tuple):
            return np.array([flatten(space, one) for one in obs])
        keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return np.concatenate([flatten(space[key], obs[key]) for key in keys], -1)
    if space.shape is not None and np.ndim(obs) > len(space.shape):
        return np.array([flatten(space, one) for one in obs])
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        require(np.asarray(obs, space.dtype) in space, f"the observation {obs} is not in {space}")
    return spaces.flatten(space, obs)


class Tidy(gym.Wrapper):  # passes on only what is logged: Gymnasium cannot batch every info
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        if seed is not None:  # an environment may draw from its spaces
            self.unwrapped.observation_space.seed(seed + 1)
            self.unwrapped.action_space.seed(seed + 2)
        return self.env.reset(seed=seed)[0], {}

    def step(self, action: Any) -> tuple:
        obs, reward, terminated, truncated, info = self.env.step(action)
        logged = {}
        if terminated or truncated:
            score, length = map(self.get_wrapper_attr, ["episode_returns", "episode_lengths"])
            numbers = {key: float(x) for key, x in info.items() if isinstance(x, Real | np.bool)}
            logged["episode"] = np.asarray(score).item(), length, numbers
        return obs, np.asarray(reward).item(), terminated, truncated, logged


def make_envs(args: Args) -> Any:
    def make() -> gym.Env:
        env = Tidy(make_env(args))
        env.set_wrapper_attr("whole_space", space := env.observation_space)
        np.empty((args.batch_size, spaces.flatdim(space), 4), np.float32)  # will a batch fit?
        flat_space = spaces.flatten_space(space)
        return gym.wrappers.TransformObservation(env, partial(flatten, space), flat_space)

    mode = gym.vector.AutoresetMode.SAME_STEP  # the default invents a step after each episode
    if args.env_backend == "workers":
        return start_workers(make, args, mode)
    return gym.vector.SyncVectorEnv([make] * args.num_envs, autoreset_mode=mode)


def make_seeds(seed: int, step: int, count: int) -> list[int]:
    """With seed + i, the runs of seeds 1 and 2 would share all but one environment."""
    return (np.random.SeedSequence(seed, spawn_key=[step]).generate_state(count) // 2).tolist()


@dataclass
class Args(PPOArgs, TaskArgs):
    cuda: bool = True  # use a GPU when there is one
    device: str | None = None  # or name a torch device
    num_threads: int | None = 1  # torch's CPU threads
    env_backend: Literal["serial", "workers"] = "serial"  # workers suit slow simulators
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
    eval_max_steps: int = 10_000  # cut each off after this many steps
    deterministic: bool = False  # take the policy's mean, not a sample
    render: bool = False  # watch in a window
    __slots__ = ["given"]  # the names of the flags that override a checkpoint's

    def __new__(cls, *_: Any, **given: Any) -> Any:
        args: Any = super().__new__(cls)
        args.given = set(given) if len(given) < len(fields(cls)) else set()  # replace gives all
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
    torch.set_num_threads(args.num_threads or torch.get_num_threads())
    torch.backends.cudnn.deterministic = args.torch_deterministic
    has_gpu = args.cuda and torch.cuda.is_available()
    return torch.device(args.device or ("cuda" if has_gpu else "cpu"))


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise RunError(problem)


# That is all of PPO. Cut here, this still learns: for it in learn(Args()): print(it.episodes)

# ---- Training

import ast
import json
import os
import re
import shlex
import signal
import sys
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


def train(args: Args) -> Summary:
    """Learn in a run folder. However it ends, the last whole iteration is saved."""
    args = resolve_args(args)
    name = f"{args.env_id}__{args.exp_name}__{args.seed}__{datetime.now():%Y%m%d-%H%M%S-%f}"
    folder = args.resume or args.run_dir or Path("runs", re.sub(r"[^\w.-]", "_", name)).resolve()
    with guard(args) as stack:
        stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))  # before any reading
        is_used = {"checkpoint.pt", "best.pt", "episodes.csv"} & set(os.listdir(folder))
        require(args.resume or not is_used, f"{folder} already holds a run: --resume it")
        iterations = stack.enter_context(closing(learn(args, yield_start=True)))
        step, agent, *_ = start = next(iterations)
        reach = np.maximum(-agent.action_space.low, agent.action_space.high).astype(float)
        unbounded = np.flatnonzero(reach > 1e30).tolist()
        require(not unbounded, f"a Beta policy needs bounds on the action's dimensions {unbounded}")
        is_plain = agent.pixels or args.frame_stack == args.action_repeat == 1
        require(is_plain, "--frame-stack and --action-repeat are for images")
        wants_muon = "optimizer" in args.given and args.optimizer == "muon"  # type: ignore
        require(not (wants_muon and agent.pixels), "--optimizer muon is for vectors, not images")
        run = Run(folder, start, args, stack)
        last_step = args.total_timesteps - (args.total_timesteps - step) % args.batch_size
        stop_at = min(args.stop_at or last_step, last_step)
        say(f"{args.env_id} on {agent.device}: step {step} of {last_step}, in {folder}")
        say(f"{describe(agent.observation_space)} is {'an image' if agent.pixels else 'flattened'}")
        say(f"It starts out exploring all of {agent.action_space}")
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


def start_workers(make: Callable, args: Args, mode: Any) -> Workers:
    def start(parent: int, seed: int) -> gym.Env:
        if os.getpid() != parent:  # a worker has its own random numbers, and leaves Ctrl-C to us
            seed_everything(seed)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        return make()

    makers = [partial(start, os.getpid(), seed) for seed in make_seeds(args.seed, 1, args.num_envs)]
    context = "spawn" if torch.cuda.is_available() else None  # CUDA does not survive a fork
    return Workers(makers, autoreset_mode=mode, context=context)


class Workers(gym.vector.AsyncVectorEnv):
    def close_extras(self, *_: Any, **__: Any) -> None:  # Gymnasium's waits on a blocked step
        for process in self.processes:
            process.terminate()
            process.join(3)
            process.kill()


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
    if "make_env" in calls and (is_typo or (args.env_kwargs and ":" not in args.env_id)):
        raise RunError(f"cannot make {args.env_id} as it was given: {error}") from error
    if isinstance(error, MemoryError) or "allocate memory" in str(error):
        raise RunError(f"lower --num-envs, --num-steps or a size: {error}") from error
    if isinstance(error, OSError | ImportError) and not calls & {"learn", "make_env", "play"}:
        raise RunError(str(error)) from error
    if "make_envs" in calls and "make_env" not in calls:
        space = make_env(args).observation_space
        for key, part in space.items() if isinstance(space, spaces.Dict) else [("obs", space)]:
            with explain(Exception, f"{key!r} has no fixed size: see FilterObservation"):
                spaces.flatdim(part)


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


# ---- Checkpoints

FORMAT = 5


def describe_run(start: Iteration, args: Args) -> dict:
    """What a checkpoint holds before the first snapshot."""
    fresh = {"run_id": os.urandom(16).hex(), "num_episodes": 0, "recent_returns": [], "losses": {}}
    saved = load_checkpoint(args.resume) if args.resume else fresh
    one_call = {"device", "run_dir", "stop_at", "resume", "init_from", "evaluate", "render"}
    one_call |= {"eval_episodes", "eval_max_steps", "deterministic"}
    settings = {name: value for name, value in vars(args).items() if name not in one_call}
    agent = start.agent
    return {name: saved[name] for name in fresh} | {
        "format_version": FORMAT,
        "script": SCRIPT,
        "settings": to_plain(settings, arrays=False),
        "setup": {"precision": "float32", "backend": args.env_backend, "device": agent.device.type},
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
        settings.update(conv="trunk.1.weight" in saved["agent"], greyscale=True)
        settings["hidden_sizes"] = tuple(settings["hidden_sizes"])
        for moments in saved["statistics"].values():  # each variance had a floor
            moments["squares"] += 1e-8 * moments["count"]
    if version < 3:
        settings["concentration_power"] = 1.0
        saved["statistics"]["return"]["mean"] *= 0  # rewards were divided by the spread alone
        for name, moments in saved["statistics"].items():
            saved["agent"] |= {f"statistics.{name}.{key}": moments[key] for key in moments}
        if "trunk.1.weight" in saved["agent"]:  # a convolution
            saved["agent"]["trunk.0.brightest"] = torch.tensor(255.0)
        else:  # they were ignored
            settings.update(frame_stack=1, action_repeat=1)
    if version < 5:
        settings.update(optimizer="adam", squash_obs=False)
        upgrade_scales(saved["agent"], settings, saved["global_step"])
    return {"kept": {}, "rates": []} | saved | {"format_version": FORMAT}


def upgrade_scales(state: dict, settings: dict, step: int) -> None:
    """Earlier formats kept means and variances, and divided an image by its brightest value."""

    def read(name: str) -> tuple:
        keys = [f"statistics.{name}.{key}" for key in ("count", "mean", "squares")]
        count, mean, squares = (state.pop(key).numpy() for key in keys)
        std = abs(squares / count) ** 0.5 if count > 1 else 1
        return count, mean, np.maximum(std, 1e-12 * (1 + abs(mean)))

    def write(name: str, value: Any, count: Any) -> None:
        state[f"{name}._extra_state"] = torch.tensor(np.array(np.broadcast_arrays(value, count)))

    count, mean, std = read("obs")
    if "trunk.0.brightest" in state:  # so large a count keeps it still
        count, std = 1e12 * step, state.pop("trunk.0.brightest").item()
    write("centre", mean, batches := count / settings["num_envs"] / settings["num_steps"])
    write("log_spread", np.log(std), 1 + batches * (std > 1e-12 * (1 + abs(mean))))
    count, mean, std = read("return")
    write("log_return", np.log(np.hypot(mean, std)), count / settings["num_steps"])
    write("level", 0.0, 0)
    state["lengths_differ"] = torch.tensor(True)  # so that its rewards stay uncentred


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
    if args.evaluate:
        return saved["global_step"]
    if args.init_from:  # a new stage may pay on another scale
        agent.level.count = agent.log_return.count = 0
        return 0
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
    actions = describe(agent.action_space, "low", "high")
    return {"observations": describe(agent.observation_space), "actions": actions}


def describe(space: Any, *bounds: str) -> str:
    parts: Any = getattr(space, "spaces", ())
    keys = parts if isinstance(parts, dict) else range(len(parts))
    facts = [f"{key}: {describe(parts[key], *bounds)}" for key in keys]
    for name in ("n", "nvec", "start", "shape", *bounds):
        if np.any(value := getattr(space, name, 0)):
            facts.append(f"{name}={np.asarray(value).tolist()}")
    return f"{type(space).__name__}({', '.join(facts)})"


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
    drawing = {"render_mode": "rgb_array"} if args.capture_video else {}
    drawing |= {"render_mode": "human"} if args.render else {}
    with guard(args) as stack:
        device = set_up(args)
        env = stack.enter_context(Tidy(make_env(args, **drawing)))
        agent = Agent(env.observation_space, env.action_space, args).to(device).eval()
        step = restore({"agent": agent}, args)
        fps = env.metadata.get("render_fps", 30) / args.action_repeat
        for number, seed in enumerate(make_seeds(args.seed, 2, args.eval_episodes), 1):
            path = folder / f"videos/eval-{step:09d}-{mode}-seed{args.seed}-{number}.mp4"
            with open_video(path, fps) if args.capture_video else nullcontext() as video:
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
    """An episode's raw return, whether a cap ended it, and the numbers in its last info."""
    rng = None if args.deterministic else np.random.default_rng([seed, 1])
    obs, _ = env.reset(seed=seed)
    for _ in range(args.eval_max_steps):
        exit_if_signalled()
        if video:
            video.append_data(env.render())
        obs, *_, info = env.step(agent.predict(obs, rng))
        if info:
            return info["episode"][0], False, info["episode"][2]
    return np.asarray(env.get_wrapper_attr("episode_returns")).item(), True, {}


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
    free = set() if args.resume else {"env_id", "env_kwargs", "exp_name", "seed", "norm_reward"}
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
    positive += " frame_stack action_repeat"
    check(f"{positive} hidden_sizes", lambda x: np.all(np.array(x) > 0), "must be above 0")
    check("learning_rate ent_coef vf_coef", lambda x: 0 <= x < np.inf, "must be finite, 0 or more")
    check("seed", lambda x: 0 <= x < 2**32, "must be from 0 to 2**32 - 1")
    check("eval_episodes", lambda x: 0 < x <= 10**6, "must be from 1 to a million")
    check("eval_episodes", lambda x: args.evaluate or x == Args.eval_episodes, "needs --evaluate")
    check("env_id", re.compile(r"(\w[^:]*:)?[^:]+").fullmatch, "must be like module:Name-v0")
    check("value_learning_rate", lambda x: 0 <= x < np.inf, "must be finite, 0 or more")
    check("concentration_power", lambda x: 1 <= x < np.inf, "must be finite, and 1 or more")
    check("policy_bias", np.isfinite, "must be finite")
    check("gamma gae_lambda", lambda x: 0 <= x <= 1, "must be from 0 to 1")
    check("optimizer", lambda x: x in ("muon", "adam"), "must be muon or adam")
    check("env_backend", lambda x: x in ("serial", "workers"), "must be serial or workers")
    check("resume", Path.is_dir, "takes a run's folder")
    check("run_dir", lambda x: args.resume in (None, x), "cannot go with --resume")
    check("init_from", lambda _: not args.resume, "cannot go with --resume")
    size = args.batch_size
    check("total_timesteps", lambda x: x >= size, f"is less than the batch of {size}")
    check("num_minibatches", lambda x: size % x == 0 and x < size, f"cannot split {size} samples")
    with explain(Exception, f"--device {args.device} cannot be used"):
        torch.zeros(1, device=args.device).cpu()
    if re.match(r"(ale_py:)?(ALE/|\w+NoFrameskip)", args.env_id):
        advice = "Atari games need ppo_atari.py, or --env-id ale_py:NAME and --env-kwargs"
        require(args.env_kwargs and (":" in args.env_id or "ale_py" in sys.modules), advice)
    has_display = sys.platform != "linux" or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")
    can_render = args.evaluate and has_display and not args.capture_video
    require(can_render or not args.render, "--render needs --evaluate, a display and no video")
    if args.capture_video:  # find out now, not hours in
        if not has_display:
            os.environ.setdefault("MUJOCO_GL", "egl")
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

"""Runs learn on tiny tasks, and holds what it yields against what really happened."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from lessons import ATARI, BETA
from lessons.checks.expecting import Broken, expect, expect_near
from lessons.checks.formulas import sum_surprises
from lessons.copies import Copy


def replay(copy: Copy, args: Any, actions: np.ndarray) -> list[list[tuple]]:
    """The true transitions [T][N] of these actions, through the copy's own wrappers."""
    columns = []
    for own_actions in actions.swapaxes(0, 1):
        with copy.module.make_env(args) as env:
            obs, column = deepcopy(env.reset(seed=0)[0]), []
            for action in own_actions:
                next_obs, reward, terminated, truncated, _ = deepcopy(env.step(action))
                column.append((obs, reward, next_obs, terminated, truncated))
                obs = deepcopy(env.reset()[0]) if terminated or truncated else next_obs
        columns.append(column)
    return [list(row) for row in zip(*columns, strict=True)]


def check_autoreset(copy: Copy) -> None:
    """make_envs starts the next episode in the step that ends one"""
    envs, ends = copy.module.make_envs(copy.make_args(num_envs=1)), []
    envs.reset(seed=0)
    for step in range(1, 10):
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        ends += [step] if terminated[0] or truncated[0] else []
    envs.close()
    problem = f"episodes of 3, 4 and 2 steps end at [3, 7, 9], and they ended at {ends}"
    expect(ends == [3, 7, 9], f"{problem}: a step that never happened would enter the batch")


@torch.no_grad()
def check_batch(copy: Copy, agent: Any, batch: Any, rows: list[list[tuple]], args: Any) -> None:
    shape = args.num_steps, args.num_envs
    obs, rewards, next_obs, terminated, truncated = zip(*sum(rows, []), strict=True)
    inputs = copy.to_inputs(agent, list(obs))
    what = "the stored observations, against those in which the stored actions were taken"
    expect_near(batch.observations.unflatten(0, shape), inputs.unflatten(0, shape), what)
    policy, values = agent.policy_and_value(inputs)
    _, next_values = agent.policy_and_value(copy.to_inputs(agent, list(next_obs)))
    what = "the stored log-probabilities, without which the first ratio is not 1"
    expect_near(batch.log_probs, policy.log_prob(batch.actions), what)
    expect_near(batch.values, values, "the stored values")
    columns = rewards, values.numpy(), next_values.numpy(), terminated, truncated
    grids: Any = [np.reshape(column, shape) for column in columns]
    expected = sum_surprises(*grids, args.gamma, args.gae_lambda)
    what = "the advantages [T, N], from each step's true reward, end and successor"
    hint = "at a time limit, that is the episode's final observation"
    expect_near(batch.advantages.unflatten(0, shape), expected, f"{what} ({hint})")
    expect_near(
        batch.returns, batch.advantages + values, "the returns, which are advantage + value"
    )


def check_rollout(copy: Copy) -> None:
    """collect and make_batch give one true transition in each row"""
    args = copy.make_args(num_steps=8, total_timesteps=48, gamma=0.9, gae_lambda=0.7)
    iterations = list(copy.learn(args))
    steps = [iteration.global_step for iteration in iterations]
    expect(steps == [24, 48], f"48 steps in batches of 24 yield at [24, 48], and not at {steps}")
    agent, actions = iterations[0].agent, torch.cat([one.batch.actions for one in iterations])
    sent = copy.to_env(agent, actions)
    if copy.kind == BETA:
        problem = "the batch must keep the samples as drawn: scaled and back, they can round to 1"
        expect((actions + 10 - 10 != actions).any(0).all(), problem)
    rows = replay(copy, args, sent.reshape(16, 3, *sent.shape[1:]))
    check_batch(copy, agent, iterations[0].batch, rows[:8], args)
    check_batch(copy, agent, iterations[1].batch, rows[8:], args)

    ends = np.cumsum([3, 4, 2, 3, 4])
    expected = [(3 * (end - 1) + env + 1) for end in ends for env in range(3)]
    logged = [step for iteration in iterations for step, _, _ in iteration.episodes]
    expect(logged == expected, f"episodes end at steps {expected}, and were logged at {logged}")


def check_sampling(copy: Copy) -> None:
    """collect draws its actions from the policy"""
    args = copy.make_args(num_envs=8, num_steps=16, total_timesteps=128)
    [iteration] = copy.learn(args)
    batch = iteration.batch
    problem = "8 environments in one state all took one action: sample it, or nothing is explored"
    expect(len(batch.actions[:8].unique(dim=0)) > 1, problem)
    with torch.no_grad():
        gaps = batch.log_probs + iteration.agent.policy_and_value(batch.observations)[0].entropy()
    problem = "the actions' mean log-probability must be minus the policy's entropy"
    margin = 4 * gaps.std() / len(gaps) ** 0.5 + 1e-6
    expect(gaps.mean().abs() < margin, f"{problem}, and is off by {gaps.mean():.3g}")


def watch_inputs(agent: Any) -> list[torch.Tensor]:
    """Grows by what the first linear layer is given."""
    inputs: list[torch.Tensor] = []
    layer = next(part for part in agent.modules() if isinstance(part, torch.nn.Linear))
    layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0].detach().clone()))
    return inputs


def check_units(copy: Copy) -> None:
    """With norm_obs and norm_reward, a task's units do not matter, and its score stays raw"""
    runs: list[tuple] = []
    for options in ({"unit": 1, "offset": 0}, {"unit": 1000, "offset": 50}):
        sizes = dict(num_steps=9, total_timesteps=54)  # a batch with each kind of end
        args = copy.make_args("Trail", options, norm_obs=True, norm_reward=True, **sizes)
        iterations = copy.learn(args)
        inputs = watch_inputs(next(iterations).agent)
        *_, last = iterations
        acted_on = inputs[0]
        with copy.module.make_env(args) as env:
            before, actions = deepcopy(last.agent.state_dict()), []
            env.reset(seed=0)
            env.action_space.seed(0)
            for _ in range(20):
                obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
                actions.append(last.agent.predict(obs))
                if terminated or truncated:
                    env.reset()
        for name, value in last.agent.state_dict().items():
            expect(torch.equal(value, before[name]), f"predict must not learn, and changed {name}")
        scores = [score for _, score, _ in last.episodes]
        runs.append((last.batch, acted_on, np.array(actions), scores))
    (batch, acted_on, actions, scores), (other, other_acted_on, other_actions, other_scores) = runs
    readings = other.observations[:, :4]  # a copy may add columns
    means, spreads = readings.mean(0), readings.std(0)
    is_standard = means.abs().max() < 1 and spreads.min() > 0.3 and spreads.max() < 3
    found = f"they have {means.numpy().round(2)} and {spreads.numpy().round(2)}"
    expect(is_standard, f"stored observations need means near 0 and spreads near 1: {found}")
    case = "for the same task in units a thousand times as large"
    expect_near(other.observations, batch.observations, f"the stored observations {case}", 1e-3)
    expect_near(other_acted_on, acted_on, f"the network's inputs in collect {case}", 1e-3)
    expect_near(other.advantages, batch.advantages, f"the advantages {case}", 1e-3)
    expect_near(other_actions, actions, f"predict's actions {case}")
    expect_near(np.divide(other_scores, 1000), scores, f"the logged scores over 1,000 {case}")


def check_seeds(copy: Copy) -> None:
    """A seed repeats, and no two environments share one"""
    runs = [
        list(copy.learn(copy.make_args(seed=seed, total_timesteps=21)))[0] for seed in (1, 2, 1)
    ]
    seeds = {info["seed"] for run in runs[:2] for info in run.infos}
    problem = f"runs of seeds 1 and 2 with 3 environments each need 6 seeds, and had {len(seeds)}"
    expect(len(seeds) == 6, problem)
    expect_near(runs[2].batch.advantages, runs[0].batch.advantages, "the same seed's advantages")


def check_optimizer(copy: Copy) -> None:
    """make_optimizer moves every weight that has a gradient, at a rate that anneals"""
    args = copy.make_args(num_envs=1, num_steps=2, total_timesteps=2)
    *_, still = copy.learn(args)
    args, rates = replace(args, total_timesteps=32, learning_rate=1e-4, anneal_lr=True), []
    for iteration in copy.learn(args):
        rates.append([group["lr"] for group in iteration.kept["optimizer"].param_groups])
    agent, args = iteration.agent, copy.make_args()
    agent.zero_grad()
    copy.module.ppo_loss(agent, copy.draw_batch(agent, 4), args)[0].backward()
    for name, weight in agent.named_parameters():
        if weight.grad is not None and weight.grad.any():
            has_moved = not torch.equal(weight, still.agent.get_parameter(name))
            expect(has_moved, f"{name} has a gradient, and did not move in 16 updates")
    for own in np.transpose(rates):
        middle, last = own[[8, -1]] / own.max()
        shares = f"it has {middle:.0%} of its top half way, and {last:.0%} in the last update"
        expect(middle > 0.2 and 0 < last < 0.3, f"anneal_lr must ease the rate toward 0: {shares}")


def check_learning(copy: Copy) -> None:
    """All of it together learns to follow a cue whose reward comes a step later"""
    rate = 2.5e-4 if copy.kind == ATARI else 2e-3
    settings: dict = dict(
        num_envs=8, num_steps=8, num_minibatches=2, update_epochs=4, clip_coef=0.2
    )
    settings |= dict(learning_rate=rate, anneal_lr=False, norm_adv=True, total_timesteps=6400)
    scores: list[float] = []
    for iteration in copy.learn(copy.make_args("Cue", norm_obs=True, norm_reward=True, **settings)):
        scores += [score for _, score, _ in iteration.episodes]
        if sum(scores[-64:]) >= 0.85 * 64:
            return
    score = np.mean(scores[-64:])
    raise Broken(f"a blind policy scores 0.5 at most, and after 6,400 steps it scores {score:.2f}")


def check_saving(copy: Copy) -> None:
    """A saved agent is the one that was trained"""
    if not hasattr(copy.module, "load_agent"):  # cut at the line
        return
    settings = dict(norm_obs=True, learning_rate=1e-3)
    options = {} if copy.kind == ATARI else {"offset": 1000}
    *_, last = copy.learn(copy.make_args("Trail", options, **settings))
    with TemporaryDirectory() as folder:
        copy.module.train(copy.make_args("Trail", options, run_dir=Path(folder), **settings))
        agent, args = copy.module.load_agent(folder)
    for name, value in last.agent.state_dict().items():
        expect_near(agent.state_dict()[name], value, f"the loaded agent's {name}")
    with copy.module.make_env(args) as env:
        obs = env.reset(seed=0)[0]
        for seed in range(10):
            found, expected = (
                a.predict(obs, np.random.default_rng(seed)) for a in (agent, last.agent)
            )
            expect_near(found, expected, "the loaded agent's action")

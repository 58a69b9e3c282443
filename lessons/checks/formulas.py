"""Worked examples for compute_gae and ppo_loss.

Each term of the loss is found as a difference of two losses, so that a reader's own terms cancel.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lessons.checks.expecting import compute_gradient, expect, expect_gradient, expect_near
from lessons.copies import Copy


def sum_surprises(
    rewards: Any, values: Any, next_values: Any, terminated: Any, truncated: Any, *factors: float
) -> np.ndarray:
    """GAE by its definition, forwards from each step, with none of the scripts' recursion."""
    (gamma, gae_lambda), advantages = factors, np.zeros(np.shape(rewards))
    for start, env in np.ndindex(advantages.shape):
        for t in range(start, len(rewards)):
            future = 0 if terminated[t, env] else next_values[t, env]
            delta = rewards[t, env] + gamma * future - values[t, env]
            advantages[start, env] += (gamma * gae_lambda) ** (t - start) * delta
            if terminated[t, env] or truncated[t, env]:
                break
    return advantages


def check_advantages(copy: Copy) -> None:
    """compute_gae sums each step's surprises to the end of its episode"""

    def compute(*arguments: Any) -> Any:
        rewards, values, next_values, terminated, truncated = map(np.copy, arguments[:5])
        columns = dict.fromkeys(copy.module.Rollout._fields)
        columns |= dict(rewards=rewards, terminated=terminated, truncated=truncated)
        rollout = copy.module.Rollout(**columns)
        return copy.module.compute_gae(rollout, values, next_values, *arguments[5:])

    step = "a reward of 1, a value of 2, a next value of 10 and gamma 0.5"
    for end, flags, advantage in [
        ("that goes on", (False, False), 4),
        ("that terminates, so that nothing follows", (True, False), -1),
        ("cut off by a time limit, after which the world would go on", (False, True), 4),
        ("that terminates just at the time limit", (True, True), -1),
    ]:
        found = compute(*[np.array([[one]]) for one in (1.0, 2.0, 10.0, *flags)], 0.5, 0.8)
        expect_near(found, [[advantage]], f"the advantage of a step {end}, with {step}")

    case = "values of 0, gamma 0.5, lambda 0.8 and rewards [0, 0, 0, 1]"
    rewards, zeros = np.array([[0.0], [0], [0], [1]]), np.zeros((4, 1))
    never, second = zeros > 0, np.array([[False], [True], [False], [False]])
    for end, terminated, truncated, advantages in [
        ("in one episode", never, never, [0.064, 0.16, 0.4, 1]),
        ("when an episode terminates at step 1", second, never, [0, 0, 0.4, 1]),
        ("when a time limit ends an episode at step 1", never, second, [0, 0, 0.4, 1]),
    ]:
        found = compute(rewards, zeros, zeros, terminated, truncated, 0.5, 0.8)
        expect_near(found, np.c_[advantages], f"the advantages {end}, with {case}")

    rng = np.random.default_rng(0)
    for factors in np.r_[[(1, 1), (0.9, 0), (0, 0.9)], rng.random((20, 2))]:
        shape = rng.integers(5, 12), rng.integers(1, 5)
        arrays: list = [*rng.normal(size=(3, *shape)), *(rng.random((2, *shape)) < 0.2)]
        expected = sum_surprises(*arrays, *factors)
        expect_near(compute(*arrays, *factors), expected, "the advantages of a random rollout")


class Example:
    """A few rows, and the copy's own network on them."""

    def __init__(self, copy: Copy, count: int) -> None:
        self.copy, self.args = copy, copy.make_args(clip_coef=0.3, ent_coef=0.0, vf_coef=0.0)
        self.agent = copy.make_agent(self.args)
        teach(copy, self.agent)  # or the entropy is at its top, and has no gradient
        self.batch = copy.draw_batch(self.agent, count)._replace(advantages=torch.zeros(count))
        self.policy, self.values = self.agent.policy_and_value(self.batch.observations)
        self.log_probs = self.policy.log_prob(self.batch.actions)

    def compute_loss(self, columns: dict, **settings: Any) -> tuple[Tensor, dict]:
        torch.manual_seed(0)  # a reader's term may be random
        old, args = self.batch._replace(**columns), replace(self.args, **settings)
        loss, metrics = self.copy.module.ppo_loss(self.agent, old, args)
        expect(loss.shape == (), f"the loss must be one number, and has shape {tuple(loss.shape)}")
        return loss, metrics

    def compute_term(self, columns: dict, **settings: Any) -> Tensor:
        """What these settings add to the loss."""
        return self.compute_loss(columns, **settings)[0] - self.compute_loss(columns)[0]

    def compute_surrogate(self, ratio: Any, advantages: Tensor, **settings: Any) -> Tensor:
        old = {"log_probs": self.batch.log_probs - torch.as_tensor(ratio).log()}
        loss, _ = self.compute_loss(old | {"advantages": advantages}, **settings)
        return loss - self.compute_loss(old)[0]

    def compute_gradient(self, output: Tensor) -> Tensor:
        return compute_gradient(output, self.agent)


def teach(copy: Copy, agent: Any) -> None:
    """Gives the agent some liking for one action."""
    batch, optimizer = copy.draw_batch(agent, 1), torch.optim.Adam(agent.parameters(), 3e-4)
    for _ in range(100):
        log_prob = agent.policy_and_value(batch.observations)[0].log_prob(batch.actions).sum()
        if log_prob > batch.log_probs + 0.2:
            return
        optimizer.zero_grad()
        (-log_prob).backward()
        optimizer.step()


def check_surrogate(copy: Copy) -> None:
    """ppo_loss pays for a better ratio only as far as the clip"""
    example = Example(copy, 2)
    direction = example.compute_gradient(example.log_probs.mean())
    for ratio, advantage, loss, slope in [
        (1.0, 2, -2, -2),
        (1.25, 2, -2.5, -2.5),
        (1.5, 2, -2.6, 0),
        (0.5, 2, -1, -1),
        (0.75, -2, 1.5, 1.5),
        (0.5, -2, 1.4, 0),
        (1.5, -2, 3, 3),
    ]:
        case = f"a ratio of {ratio}, an advantage of {advantage} and clip_coef 0.3"
        found = example.compute_surrogate(ratio, torch.full((2,), float(advantage)))
        expect_near(found, loss, f"the mean policy loss for {case}", 1e-3)
        problem = f"for {case}, the loss must change by {slope} for each unit of log-probability"
        gradient = example.compute_gradient(found)
        expect_gradient(gradient, slope * direction, problem, direction.norm())
    found = example.compute_surrogate([1.5, 0.5], torch.tensor([2.0, 4.0]))
    case = "ratios [1.5, 0.5], advantages [2, 4] and clip_coef 0.3"
    expect_near(found, -2.3, f"the mean policy loss for {case}, each row clipped by itself", 1e-3)


def check_standardising(copy: Copy) -> None:
    """With norm_adv, ppo_loss gives the advantages a mean of 0 and a spread of 1"""
    example, signs = Example(copy, 16), torch.tensor([1.0, -1.0]).repeat(8)
    found = example.compute_surrogate(1 + signs / 4, 50 + 10 * signs, norm_adv=True)
    case = "advantages of 60 and 40 at ratios of 1.25 and 0.75"
    expect_near(found, -0.25, f"the mean policy loss for {case}", 0.01)  # either kind of std
    found = example.compute_surrogate(1.0, torch.ones(16), norm_adv=True)
    expect_near(found, 0, "the mean policy loss when all advantages are equal")


def check_value_loss(copy: Copy) -> None:
    """ppo_loss draws each value to its own return"""
    example = Example(copy, 3)
    values, misses = example.batch.values, torch.tensor([1.0, -3.0, 0.1])
    moves = torch.tensor([1.0, 1.0, 0.1])
    old = {"returns": values + misses, "values": values - moves}
    errors = (example.values - old["returns"]).square()
    found = example.compute_term(old, vf_coef=0.8)
    factor = 1.0 if abs(found - 0.8 * errors.mean()) < 0.01 else 0.5  # the paper has no half
    case = "values that miss their returns by [1, -3, 0.1], at vf_coef 0.8"
    expect_near(found, 0.8 * factor * errors.mean(), f"the weighted value loss for {case}", 1e-3)
    expected = example.compute_gradient(0.8 * factor * errors.mean())
    problem = "the value loss must have the gradient of the squared error: is something detached?"
    expect_gradient(example.compute_gradient(found), expected, problem)

    for sign in (1, -1) if hasattr(example.args, "clip_vloss") else ():
        old = {"returns": values + sign * misses, "values": values - sign * moves}
        found = example.compute_term(old, vf_coef=0.8, clip_vloss=True)
        case = f"misses of {sign} x [1, -3, 0.1] after moves of {sign} x [1, 1, 0.1]"
        case += ", with clip_vloss, clip_coef 0.3 and vf_coef 0.8"
        expected = 0.8 * factor * torch.tensor([1.7, 3, 0.1]).square().mean()
        expect_near(found, expected, f"the weighted value loss for {case}", 1e-3)


def check_entropy(copy: Copy) -> None:
    """ppo_loss rewards entropy"""
    example = Example(copy, 3)
    found, expected = example.compute_term({}, ent_coef=2.0), -2 * example.policy.entropy().mean()
    expect_near(found, expected, "the change in the loss when ent_coef goes from 0 to 2", 1e-3)
    problem = "the entropy bonus must have the entropy's gradient: is it detached?"
    expect_gradient(example.compute_gradient(found), example.compute_gradient(expected), problem)


def check_metrics(copy: Copy) -> None:
    """ppo_loss reports how far the policy has moved"""
    example = Example(copy, 2)
    for ratio in (0.5, 1.0, 1.25, 2.0):
        old = {"log_probs": example.batch.log_probs - math.log(ratio)}
        _, metrics = example.compute_loss(old)
        expect("approx_kl" in metrics, "the metrics must hold approx_kl, which target_kl reads")
        for name, meaning, expected in [
            ("approx_kl", "the mean of (r - 1) - log r", ratio - 1 - math.log(ratio)),
            ("old_approx_kl", "the mean of -log r", -math.log(ratio)),
            ("clipfrac", "the share of ratios beyond a clip_coef of 0.3", abs(ratio - 1) > 0.3),
            ("entropy", "the policy's mean", example.policy.entropy().mean()),
        ]:
            if name in metrics:
                expect_near(metrics[name], expected, f"{name}, {meaning}, at a ratio of {ratio}")

"""What must hold of any network and any distribution in Agent."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Beta

from lessons import ATARI, BETA
from lessons.checks.expecting import expect, expect_near
from lessons.copies import Copy


def make_agent(copy: Copy) -> Any:
    """For actions of several parts, if the script takes them."""
    return copy.make_agent(copy.make_args(options={} if copy.kind == ATARI else {"parts": True}))


def is_beta(policy: Any) -> bool:
    return isinstance(getattr(policy, "base_dist", policy), Beta)


def favour(agent: Any, inputs: Tensor, actions: Tensor, log_prob: Any) -> Tensor:
    """Makes the actions likelier until they have this mean log-probability, and returns it."""
    optimizer = torch.optim.Adam(agent.parameters(), 1e-5)
    for _ in range(150):
        reached = agent.policy_and_value(inputs)[0].log_prob(actions).mean()
        if reached >= log_prob:
            break
        optimizer.zero_grad()
        (-reached).backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 1.08  # so that it suits a network of any size
    return reached.detach()


def check_shapes(copy: Copy) -> None:
    """policy_and_value gives one number for each row, and the same one each time"""
    agent = make_agent(copy)
    batch = copy.draw_batch(agent, 5)
    policy, values = agent.policy_and_value(batch.observations)
    outputs = {"values": values, "log-probabilities": policy.log_prob(batch.actions)}
    for name, output in (outputs | {"entropies": policy.entropy()}).items():
        shape = tuple(output.shape)
        expect(shape == (5,), f"for 5 rows, the {name} must have shape (5,), and have {shape}")
        expect(output.requires_grad, f"the {name} have no gradient, so nothing can train them")
    alone, _ = agent.policy_and_value(batch.observations[:2])
    what = "the log-probabilities, scored again in another batch (dropout or a batch norm?)"
    expect_near(alone.log_prob(batch.actions[:2]), batch.log_probs[:2], what)


def check_probabilities(copy: Copy) -> None:
    """The policy's samples, log-probabilities and entropy describe one distribution"""
    agent = make_agent(copy)
    batch = copy.draw_batch(agent, 1)
    inputs = batch.observations.repeat_interleave(32, 0)
    with torch.no_grad():
        old, _ = agent.policy_and_value(inputs)
    favour(agent, batch.observations, batch.actions, batch.log_probs + 0.7)
    with torch.no_grad():
        new, _ = agent.policy_and_value(inputs)
        samples = [new.sample() for _ in range(300)]
        log_probs = torch.cat([new.log_prob(actions) for actions in samples])
        samples = [old.sample() for _ in range(300)]
        ratios = torch.cat([new.log_prob(one) - old.log_prob(one) for one in samples]).exp()
    what = "the entropy, which is minus the mean log-probability of the policy's own samples"
    expect_near(
        new.entropy()[0], -log_probs.mean(), f"{what} (both sum over an action's parts)", 0.05
    )
    what = "the mean ratio of a changed policy over the old one's samples"
    margin = 2 * ratios.std().item() / len(ratios) ** 0.5  # expect_near allows twice this
    expect_near(ratios.mean(), 1, f"{what} (log-probabilities sum over an action's parts)", margin)


def check_certainty(copy: Copy) -> None:
    """The policy can become sure of an action"""
    agent = copy.make_agent(copy.make_args())
    batch = copy.draw_batch(agent, 1)
    reached = favour(agent, batch.observations, batch.actions, np.log(0.99)).exp()
    problem = f"trained on one action, it should give it 0.99, and stops at {reached:.2f}"
    expect(reached >= 0.99, f"{problem}: are probabilities passed as logits?")


def check_bounds(copy: Copy) -> None:
    """A Beta's samples stay inside (0, 1), which stretches over the whole range of actions"""
    agent = make_agent(copy)
    inputs, space = copy.draw_inputs(agent, 200), agent.action_space
    if not is_beta(agent.policy_and_value(inputs)[0]):
        return
    found = agent.to_env(np.array([[0] * 3, [1] * 3], np.float32))
    expect_near(found, [space.low, space.high], "to_env of the samples 0 and 1")
    with torch.no_grad():
        for weight in agent.parameters():
            weight += 1000 * torch.randn_like(weight)
        policy, _ = agent.policy_and_value(inputs)
    beta, actions = getattr(policy, "base_dist", policy), policy.sample()
    least = torch.min(beta.concentration0, beta.concentration1).min()
    expect(least > 0, f"a Beta's concentrations must stay above 0, and one fell to {least:.3g}")
    problem = "a very sure policy drew exactly 0 or 1, where the log-probability is infinite"
    expect(actions.min() > 0 and actions.max() < 1, problem)


def check_predict(copy: Copy) -> None:
    """predict plays the policy that was trained"""
    args = copy.make_args()
    agent = copy.make_agent(args)
    with copy.module.make_env(args) as env:
        obs = deepcopy(env.reset(seed=0)[0])
    inputs = copy.to_inputs(agent, [obs])
    for _ in range(3):
        policy, _ = agent.policy_and_value(inputs)
        actions = policy.sample()
        favour(agent, inputs, actions, policy.log_prob(actions).detach() + 0.3)
        with torch.no_grad():
            policy, _ = agent.policy_and_value(inputs)
            expected = copy.to_env(agent, policy.mean if copy.kind == BETA else policy.mode)[0]
        name = "mean (a flat Beta has no mode)" if copy.kind == BETA else "likeliest"
        expect_near(agent.predict(obs), expected, f"predict's action, which is the policy's {name}")
    agent, rng = copy.make_agent(args), np.random.default_rng(0)
    played = {str(agent.predict(obs, rng)) for _ in range(20)}
    expect(len(played) > 1, "given a generator, predict must sample, and gave one action 20 times")

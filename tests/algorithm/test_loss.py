import math
from types import SimpleNamespace

import pytest
import torch


def compute_loss(script, ratios, advantages, values=None, returns=None, entropy=0.0, **settings):
    """The loss, its figures and its gradient by log-probability. Old ones and old values are 0."""
    log_probs, zeros = torch.tensor(ratios).log().requires_grad_(), torch.zeros(len(ratios))
    old = script.Batch(
        None,
        None,
        zeros,
        zeros,
        torch.tensor(advantages),
        torch.tensor(returns) if returns else zeros,
    )
    args = script.Args(
        **dict(clip_coef=0.2, norm_adv=False, clip_vloss=False, ent_coef=0.0) | settings
    )
    policy = SimpleNamespace(log_prob=lambda _: log_probs, entropy=lambda: zeros + entropy)
    values = torch.tensor(values) if values else zeros
    agent = SimpleNamespace(policy_and_value=lambda _: (policy, values))
    loss, figures = script.ppo_loss(agent, old, args)
    loss.backward()
    return (
        loss.item(),
        {name: value.item() for name, value in figures.items()},
        log_probs.grad.tolist(),
    )


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [
        (0.5, 2, -1, -1),
        (1.1, 2, -2.2, -2.2),
        (1.5, 2, -2.4, 0),
        (0.5, -2, 1.6, 0),
        (1.1, -2, 2.2, 2.2),
        (1.5, -2, 3, 3),
    ],
)
def test_surrogate_value_and_gradient(script, ratio, advantage, loss, gradient):
    found, figures, gradients = compute_loss(script, [ratio], [float(advantage)])
    assert (found, gradients[0]) == pytest.approx((loss, gradient))
    assert figures["clipfrac"] == (ratio != 1.1)


@pytest.mark.parametrize(("clip", "errors"), [(False, [0, 9, 0.01]), (True, [0.64, 9, 0.01])])
def test_value_loss_worked_example(script, clip, errors):
    loss, figures, _ = compute_loss(
        script, [1.0] * 3, [0.0] * 3, [1.0, 2.0, 0.1], [1.0, -1.0, 0.0], clip_vloss=clip
    )
    assert figures["value_loss"] == pytest.approx(0.5 * sum(errors) / 3)
    assert loss == pytest.approx(0.5 * figures["value_loss"])


def test_entropy_is_a_bonus(script):
    assert compute_loss(script, [1.0], [0.0], entropy=2.0, ent_coef=0.1)[0] == pytest.approx(-0.2)


def test_advantages_are_standardised(script):
    _, _, gradients = compute_loss(script, [1.0] * 3, [10.0, 20.0, 30.0], norm_adv=True)
    assert gradients == pytest.approx([1 / 3, 0, -1 / 3])


@pytest.mark.parametrize("ratio", [0.5, 1.0, 2.0])
def test_kl_estimate_is_never_negative(script, ratio):
    _, figures, _ = compute_loss(script, [ratio], [1.0])
    assert figures["approx_kl"] == pytest.approx(ratio - 1 - math.log(ratio))
    assert figures["old_approx_kl"] == pytest.approx(-math.log(ratio))

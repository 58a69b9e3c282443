"""Muon, against torch's own and against its idea."""

from copy import deepcopy

import pytest
import torch
from helpers import import_edited, load, make_agent, scripted, train_tiny

import ppo_continuous_beta as beta


def give_gradients(seed, *modules):
    for module in modules:
        torch.manual_seed(seed)
        for weight in module.parameters():
            weight.grad = torch.randn(weight.shape)


def test_a_step_has_nearly_equal_singular_values_and_the_size_of_adams():
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.zeros(8, 2, 4, 4))  # a convolution's
    left, _, right = torch.linalg.svd(torch.randn(8, 32), full_matrices=False)
    weight.grad = (left * torch.logspace(0, -2, 8) @ right).view_as(weight)
    beta.Muon([], [weight], 1.0).step()
    sizes = -left.T @ weight.detach().flatten(1) @ right.T / (0.2 * 32**0.5)
    torch.testing.assert_close(sizes, sizes.diag().diag(), atol=1e-3, rtol=0)
    assert sizes.diag().min() > 0.65 and sizes.max() < 1.2


def test_hidden_weights_follow_torchs_muon_and_the_rest_its_adam():
    agent, args = make_agent(beta)
    start, twin = deepcopy(agent), deepcopy(agent)
    hidden = [layers[i].weight for layers in (twin.actor, twin.critic) for i in (0, 2)]
    rest = [weight for weight in twin.parameters() if weight not in set(hidden)]
    muon = dict(momentum=0.9, weight_decay=0, adjust_lr_fn="match_rms_adamw")
    optimizers = [
        beta.make_optimizer(agent, args),
        torch.optim.Muon(hidden, args.learning_rate, **muon),
        torch.optim.Adam(rest, args.learning_rate, eps=1e-5),
    ]
    for seed in range(5):
        give_gradients(seed, agent, twin)
        for optimizer in optimizers:
            optimizer.step()
    for before, ours, theirs in zip(
        *(one.parameters() for one in (start, agent, twin)), strict=True
    ):
        share = 0.1 if theirs in set(hidden) else 1e-3  # torch's Muon computes in bfloat16
        assert (ours - theirs).norm() < share * (theirs - before).norm()


@pytest.mark.parametrize("settings", ["weight_decay=1", "betas=(0.5, 0.999)"])
def test_an_edit_to_the_optimizers_settings_reaches_the_hidden_weights(settings):
    mine, agents = import_edited(beta, ("fused=True", f"fused=True, {settings}")), []
    for script in (beta, mine):
        agent, args = make_agent(script)
        optimizer = script.make_optimizer(agent, args)
        for seed in range(2):
            give_gradients(seed, agent)
            optimizer.step()
        agents.append(agent)
    assert not torch.allclose(*(agent.actor[2].weight for agent in agents), atol=1e-5)


@pytest.mark.parametrize(("name", "key"), [("Muon", "momentum"), ("Adam", "exp_avg")])
def test_a_run_keeps_its_optimizer(name, key):
    train_tiny(beta, stop_at=32, **({"optimizer": "adam"} if name == "Adam" else {}))
    before = load()
    beta.train(beta.Args(resume="run", stop_at=32))
    assert load()["optimizer_name"] == name
    assert torch.equal(load()["optimizer"][0][key], before["optimizer"][0][key])
    other = "adam" if name == "Muon" else "muon"
    with pytest.raises(beta.RunError, match=f"would lose the run's .*{name}"):
        beta.train(beta.Args(resume="run", optimizer=other))
    assert beta.train(beta.Args(resume="run")).global_step == 64


def test_images_take_adam_and_refuse_muon():
    images = scripted(beta, "Canvas")
    with pytest.raises(beta.RunError, match="--optimizer muon is for vectors"):
        train_tiny(beta, **images, optimizer="muon")
    train_tiny(beta, **images, stop_at=32)
    assert beta.train(beta.Args(resume="run")).global_step == 64
    assert load()["optimizer_name"] == "Adam"

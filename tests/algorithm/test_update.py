import numpy as np
import pytest
import torch
from helpers import load, make_agent, make_batch, read_curves, spy, train_tiny, watch_iterations
from torch.nn.utils import parameters_to_vector

import ppo_continuous_beta


@pytest.mark.parametrize("max_grad_norm", [0.01, 1000.0])
def test_a_step_goes_down_the_clipped_gradient(script, max_grad_norm):
    agent, args = make_agent(script, max_grad_norm=max_grad_norm, num_minibatches=1)
    batch, optimizer = make_batch(script, agent), torch.optim.SGD(agent.parameters(), lr=0.01)
    for _ in range(2):  # the second would show a gradient left over from the first
        loss, _ = script.ppo_loss(agent, batch, args)
        gradient = torch.cat(
            [part.flatten() for part in torch.autograd.grad(loss, list(agent.parameters()))]
        )
        before = parameters_to_vector(parameter.contiguous() for parameter in agent.parameters())
        figures = script.update(agent, optimizer, batch, args)
        moved = (
            parameters_to_vector(parameter.contiguous() for parameter in agent.parameters())
            - before
        )
        expected = -0.01 * gradient * min(1, max_grad_norm / gradient.norm())
        assert (moved - expected).norm() < 0.05 * expected.norm()
        assert figures["grad_norm"] == pytest.approx(gradient.norm().item(), rel=1e-3)


def test_each_epoch_uses_every_sample_once(script, monkeypatch):
    calls, iterations = spy(monkeypatch, script, "ppo_loss"), watch_iterations(monkeypatch, script)
    train_tiny(script, total_timesteps=16, update_epochs=3, num_minibatches=4)
    epochs = torch.stack([arguments[1].advantages for arguments, _ in calls]).view(3, 16).tolist()
    assert [sorted(epoch) for epoch in epochs] == [
        sorted(iterations[0].batch.advantages.tolist())
    ] * 3
    assert epochs[0] != epochs[1]


def test_no_update_follows_the_one_that_passes_target_kl(script, monkeypatch):
    calls = spy(monkeypatch, script, "ppo_loss")
    summary = train_tiny(
        script, total_timesteps=16, update_epochs=5, learning_rate=0.01, target_kl=1e-7
    )
    kls = [figures["approx_kl"].item() for _, (_, figures) in calls]
    assert [kl > 1e-7 for kl in kls] == [False, True]
    assert summary.losses["approx_kl"] == pytest.approx(np.mean(kls))


@pytest.mark.parametrize(("anneal", "factors"), [(True, [1, 0.75, 0.5, 0.25]), (False, [1] * 4)])
def test_learning_rate_schedule(script, anneal, factors):
    train_tiny(script, learning_rate=1e-3, anneal_lr=anneal)
    assert read_curves()["charts/learning_rate"][:, 1] == pytest.approx(1e-3 * np.array(factors))


@pytest.mark.parametrize(("rates", "moved"), [((0, 1e-3), "critic"), ((1e-3, 0), "actor")])
def test_the_critic_has_its_own_rate(rates, moved):
    train_tiny(ppo_continuous_beta, learning_rate=0, run_dir="still")
    train_tiny(ppo_continuous_beta, learning_rate=rates[0], value_learning_rate=rates[1])
    before, after = load("still/checkpoint.pt")["agent"], load()["agent"]
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed - {"statistics"} == {moved}

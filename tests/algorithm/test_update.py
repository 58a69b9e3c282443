import numpy as np
import pytest
import torch
from helpers import load, read_curves, spy, train_tiny

import ppo_continuous_beta


def test_the_logged_losses_are_means_over_the_steps_taken(script, monkeypatch):
    calls = spy(monkeypatch, script, "ppo_loss")
    summary = train_tiny(
        script, total_timesteps=16, update_epochs=5, learning_rate=0.01, target_kl=1e-7
    )
    kls = [figures["approx_kl"].item() for _, (_, figures) in calls]
    assert len(kls) == 2 and summary.losses["approx_kl"] == pytest.approx(np.mean(kls))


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
    assert changed & {"actor", "critic"} == {moved}

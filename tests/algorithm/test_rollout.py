"""What the rollout really hands to GAE and to the update."""

import pytest
from helpers import (
    ACTION,
    load,
    read_curves,
    read_episodes,
    same_weights,
    train_tiny,
    watch_gae,
    watch_iterations,
)

import ppo_atari


def test_a_seed_repeats_exactly(script):
    summaries = [
        train_tiny(script, seed=seed, run_dir=name) for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    ]
    first, again, other = (load(f"{name}/checkpoint.pt") for name in "abc")
    assert same_weights(first, again) and not same_weights(first, other)
    assert summaries[0].episodic_returns == summaries[1].episodic_returns
    assert summaries[0].losses == summaries[1].losses


@pytest.mark.parametrize("on", [True, False])
def test_normalisation_switches_leave_logged_returns_raw(vector_script, monkeypatch, on):
    gae_calls = watch_gae(monkeypatch, vector_script)
    iterations = watch_iterations(monkeypatch, vector_script)
    env = dict(
        env_id="scripted_envs:Counter-v0",
        env_kwargs={"action": ACTION[vector_script.SCRIPT], "step": 50},
    )
    summary = train_tiny(vector_script, norm_obs=on, norm_reward=on, **env)
    assert (gae_calls[-1][0][0] != 1).all() == on
    assert (iterations[-1].batch.observations.abs().max() < 2) == on
    assert set(summary.episodic_returns) == {3}


def test_logs_and_summary(script):
    summary = train_tiny(script)
    losses = [
        "policy_loss",
        "value_loss",
        "entropy",
        "old_approx_kl",
        "approx_kl",
        "clipfrac",
        "grad_norm",
    ]
    charts = ["episodic_return", "episodic_length", "learning_rate", "SPS"]
    tags = [f"losses/{name}" for name in losses] + [f"charts/{name}" for name in charts]
    curves = read_curves()
    tags += ["info/episode_frame_number"] * (script is ppo_atari)
    assert set(curves) == {*tags, "losses/explained_variance"}
    assert summary.losses == pytest.approx(
        {name: curves[f"losses/{name}"][-1, 1] for name in losses}
    )
    assert summary.global_step == 64
    assert [summary.episodic_returns, summary.episodic_lengths] == read_episodes().T[1:].tolist()

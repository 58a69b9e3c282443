"""What the rollout really hands to GAE and to the update."""

import numpy as np
import pytest
from helpers import (
    ACTION,
    load,
    make_agent,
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


def test_moments_equal_numpy(vector_script):
    rows, moments = np.random.default_rng(0).normal(1e6, [1, 30], (50, 2)), vector_script.Moments()
    for part in np.split(rows, [1, 2, 20]):
        moments.update(part)
    np.testing.assert_allclose([moments.mean, moments.std], [rows.mean(0), rows.std(0)], rtol=1e-7)


def test_rewards_are_scaled_by_the_root_mean_square_of_their_discounted_sum(vector_script):
    (agent, _), ended = make_agent(vector_script), np.array([[False], [True], [False]])
    agent.return_so_far = np.array([4.0])
    rollout = vector_script.Rollout(None, None, np.ones((3, 1)), None, ended, ended)
    scaled = agent.scale_rewards(rollout, 0.5)
    assert scaled.ravel() == pytest.approx(np.ones(3) / np.sqrt((9 + 6.25 + 1) / 3))
    assert agent.return_so_far == [1]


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

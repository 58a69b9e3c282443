"""What the rollout really hands to GAE and to the update."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import (
    ACTION,
    load,
    make_agent,
    read_curves,
    read_episodes,
    same_weights,
    spy,
    tiny,
    train_tiny,
    use_counter_game,
    watch_gae,
    watch_iterations,
)

import ppo_atari
import ppo_continuous_beta


@pytest.fixture
def train_counter(script, monkeypatch):
    """Trains on Counter-v0 as it is: no normalisation, and for Atari none of the game wrappers."""
    settings = {"norm_obs": False, "norm_reward": False}
    if script is ppo_atari:
        settings = {}
        use_counter_game(script, monkeypatch)

    def train(env_kwargs, **changes):
        env_kwargs = env_kwargs | {"action": ACTION[script.SCRIPT]}
        return train_tiny(
            script, env_id="scripted_envs:Counter-v0", env_kwargs=env_kwargs, **settings | changes
        )

    return train


@pytest.mark.parametrize("end", ["terminated", "truncated", "both"])
def test_each_row_is_one_true_transition(script, train_counter, monkeypatch, end):
    gae_calls, iterations = watch_gae(monkeypatch, script), watch_iterations(monkeypatch, script)
    train_counter(
        {"end": end, "step": 50}, total_timesteps=16, learning_rate=0, gamma=0.9, gae_lambda=0.8
    )
    (rewards, values, next_values, terminated, truncated, *factors), advantages = gae_calls[0]
    agent, batch = iterations[0].agent, iterations[0].batch

    counts = np.array([[0, 1, 2, 0, 1, 2, 0, 1]] * 2).T
    assert batch.observations.view(8, 2, -1)[..., 0].tolist() == (50 * counts).tolist()
    assert (rewards == 1).all() and factors == [0.9, 0.8]
    assert (terminated == ((counts == 2) & (end != "truncated"))).all()
    assert (truncated == ((counts == 2) & (end != "terminated"))).all()

    states = torch.stack([torch.full_like(batch.observations[0], 50 * count) for count in range(4)])
    true_values = agent.policy_and_value(states)[1].detach().numpy()
    assert np.abs(np.diff(true_values)).min() > 1e-4
    np.testing.assert_allclose(values, true_values[counts], atol=1e-5)
    np.testing.assert_allclose(
        next_values[~terminated], true_values[counts + 1][~terminated], atol=1e-5
    )
    np.testing.assert_allclose(batch.advantages.view(8, 2), advantages)
    np.testing.assert_allclose(batch.returns.view(8, 2), advantages + values)
    assert read_episodes().tolist() == [[5, 3, 3], [6, 3, 3], [11, 3, 3], [12, 3, 3]]


def test_no_step_is_invented_after_an_episode(script, train_counter):
    args = script.Args(**tiny(script, env_id="scripted_envs:Counter-v0", num_envs=1))
    args.env_kwargs = {"action": ACTION[script.SCRIPT]}
    envs = script.make_envs(args)
    seen = [envs.reset(seed=0)[0].flat[0]] + [
        envs.step(envs.action_space.sample())[0].flat[0] for _ in range(4)
    ]
    assert seen == [0, 1, 2, 0, 1]


def test_a_time_limit_is_not_the_end_of_the_world(script, train_counter, monkeypatch):
    calls = watch_gae(monkeypatch, script)
    settings = dict(
        num_envs=1, num_steps=5, num_minibatches=1, update_epochs=4, gamma=0.9, clip_vloss=False
    )
    env = {"end": "truncated", "length": 5, "step": 0, "base": 100}
    train_counter(
        env, total_timesteps=200, learning_rate=1e-3 if script is ppo_atari else 1e-2, **settings
    )
    assert calls[-1][0][1].mean() == pytest.approx(10, abs=0.5)


def test_actions_are_drawn_from_the_policy_that_scores_them(script, monkeypatch):
    """Under the policy that drew them, the actions' mean log-probability is minus the entropy."""
    make_optimizer = script.make_optimizer

    def with_a_decided_policy(agent, args):
        head = agent.actor if script is ppo_atari else agent.actor[-1]
        head.bias.data = torch.linspace(
            -1, 9 if script is ppo_continuous_beta else 2, len(head.bias)
        )
        return make_optimizer(agent, args)

    monkeypatch.setattr(script, "make_optimizer", with_a_decided_policy)
    iterations = watch_iterations(monkeypatch, script)
    summary = train_tiny(script, num_envs=8, num_steps=32, total_timesteps=256, learning_rate=0)
    log_probs = iterations[0].batch.log_probs
    assert abs(log_probs.mean() + summary.losses["entropy"]) < 3 * log_probs.std() / 16
    assert summary.losses["approx_kl"] == pytest.approx(0, abs=1e-9)


def test_the_batch_holds_the_unit_sample(monkeypatch):
    sent = spy(monkeypatch, ppo_continuous_beta.Agent, "to_env")
    iterations = watch_iterations(monkeypatch, ppo_continuous_beta)
    train_tiny(ppo_continuous_beta, env_kwargs={"action": "narrow"}, total_timesteps=16)
    stored = iterations[0].batch.actions.numpy()
    assert (stored == np.concatenate([arguments[1] for arguments, _ in sent])).all()
    np.testing.assert_allclose(
        np.concatenate([scaled for _, scaled in sent]), 10 + stored, rtol=1e-6
    )


def test_a_seed_repeats_exactly(script):
    summaries = [
        train_tiny(script, seed=seed, run_dir=name) for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    ]
    first, again, other = (load(f"{name}/checkpoint.pt") for name in "abc")
    assert same_weights(first, again) and not same_weights(first, other)
    assert summaries[0].episodic_returns == summaries[1].episodic_returns
    assert summaries[0].losses == summaries[1].losses


def test_neighbouring_seeds_share_no_environment(script, monkeypatch):
    seeds, reset = [], gym.Env.reset
    monkeypatch.setattr(
        gym.Env, "reset", lambda env, seed=None: (seeds.append(seed), reset(env, seed=seed))
    )
    for seed in (1, 2):
        train_tiny(script, seed=seed, num_envs=8, run_dir=str(seed))
    assert len(set(seeds) - {None}) == 16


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

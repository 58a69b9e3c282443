"""The Atari protocol, on the real emulator."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from helpers import train_tiny
from stable_baselines3.common.atari_wrappers import AtariWrapper

import ppo_atari

BREAKOUT = "BreakoutNoFrameskip-v4"


@pytest.fixture
def true_games(monkeypatch):
    """(score, frames) of each game, summed in the emulator's own step."""
    games, rewards, step = [], [], ale_py.AtariEnv.step

    def counting_step(env, action):
        _, reward, terminated, truncated, _ = result = step(env, action)
        rewards.append(reward)
        if terminated or truncated:
            games.append((sum(rewards), len(rewards)))
            rewards.clear()
        return result

    monkeypatch.setattr(ale_py.AtariEnv, "step", counting_step)
    return games


def play(env_id, steps, **env_kwargs):
    """Trains on one game, with an update that costs nothing."""
    sizes = dict(
        num_envs=1,
        num_steps=steps,
        total_timesteps=steps,
        num_minibatches=steps // 2,
        target_kl=1e-30,
    )
    return train_tiny(ppo_atari, env_id=env_id, env_kwargs=env_kwargs, **sizes)


@pytest.mark.parametrize(("env_id", "sticky"), [(BREAKOUT, 0), ("ALE/Breakout-v5", 0.25)])
def test_the_protocol_is_printed(env_id, sticky, capsys):
    play(env_id, 4)
    protocol = (
        "NoopResetEnv, MaxAndSkipEnv, WarpFrame, EpisodicLifeEnv, FireResetEnv, ClipRewardEnv"
    )
    output = capsys.readouterr().out
    assert protocol in output and f"sticky actions {sticky}." in output


def test_the_wrappers_equal_stable_baselines3s_stack():
    ours = ppo_atari.make_env(ppo_atari.Args())
    theirs = gym.wrappers.FrameStackObservation(AtariWrapper(gym.make(BREAKOUT)), 4)
    ours.reset(seed=0)
    theirs.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=250):
        found, expected = ours.step(action), theirs.step(action)
        assert (found[0] == expected[0][..., 0]).all() and found[1:4] == expected[1:4]
        if found[2]:
            assert (ours.reset()[0] == theirs.reset()[0][..., 0]).all()


@pytest.mark.parametrize("env_id", ["FreewayNoFrameskip-v4", "ALE/Skiing-v5"])
def test_games_without_lives_or_fire(env_id, true_games, capsys):
    summary = play(env_id, 60, max_num_frames_per_episode=200)
    assert summary.episodic_returns == [score for score, _ in true_games] != []
    assert summary.episodic_lengths == [50]
    assert "FireResetEnv" not in capsys.readouterr().out


def test_a_game_that_ends_inside_a_reset_is_logged(true_games):
    summary = play(BREAKOUT, 20, max_num_frames_per_episode=30)
    assert len(summary.episodic_returns) == len(true_games) > 0

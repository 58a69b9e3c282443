import numpy as np
import torch
from helpers import ACTION, score, train_tiny

import ppo_atari
import ppo_continuous_beta
import ppo_discrete


def test_a_bandit_policy_becomes_nearly_certain():
    env = {"action": "offset", "length": 1}
    train_tiny(
        ppo_discrete,
        env_kwargs=env,
        num_steps=32,
        total_timesteps=3200,
        learning_rate=0.01,
        ent_coef=0,
    )
    agent, _ = ppo_discrete.load_agent("run/checkpoint.pt")
    assert score(agent, torch.zeros(1, 3), torch.tensor([2]))[0].exp() > 0.99


def test_discrete_learns_cartpole():
    args = ppo_discrete.Args(total_timesteps=30_000, learning_rate=2e-3, cuda=False)
    assert (
        np.mean(ppo_discrete.train(args).episodic_returns[-20:]) > 150
    )  # a random policy scores 22


def test_beta_learns_pendulum():
    settings = dict(
        total_timesteps=50_000,
        num_steps=64,
        num_minibatches=4,
        learning_rate=3e-3,
        gamma=0.9,
        cuda=False,
    )
    summary = ppo_continuous_beta.train(ppo_continuous_beta.Args(**settings))
    assert np.mean(summary.episodic_returns[-30:]) > -500  # a random policy scores -1,200


def test_the_convolution_learns_from_colour_pixels(vector_script):
    settings = dict(num_steps=32, total_timesteps=1600, update_epochs=4, learning_rate=3e-3)
    env = dict(env_id="scripted_envs:Cue-v0", env_kwargs={"action": ACTION[vector_script.SCRIPT]})
    summary = train_tiny(vector_script, **env, **settings)
    assert np.mean(summary.episodic_returns[-200:]) > 0.9  # a blind policy scores 0.5


def test_atari_learns_from_pixels_and_becomes_nearly_certain():
    settings = dict(
        num_envs=8, total_timesteps=1280, update_epochs=2, gamma=0, clip_coef=0.3, ent_coef=0
    )
    train_tiny(ppo_atari, learning_rate=5e-4, anneal_lr=False, precision="auto", **settings)
    agent, _ = ppo_atari.load_agent("run/checkpoint.pt")
    frames = np.zeros((2, 4, 84, 84), np.uint8)
    frames[0, ..., :42] = frames[1, ..., 42:] = 255
    assert score(agent, agent.to_frames(frames), torch.tensor([1, 2]))[0].exp().min() > 0.99

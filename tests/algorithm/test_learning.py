import numpy as np
from helpers import ACTION, train_tiny

import ppo_continuous_beta
import ppo_discrete


def test_discrete_learns_cartpole():
    args = ppo_discrete.Args(total_timesteps=30_000, learning_rate=2e-3, cuda=False)
    # A random policy scores 22.
    assert np.mean(ppo_discrete.train(args).episodic_returns[-20:]) > 150


def test_beta_learns_pendulum():
    settings = dict(
        total_timesteps=80_000,
        num_steps=64,
        num_minibatches=4,
        learning_rate=3e-3,
        gamma=0.9,
        cuda=False,
    )
    summary = ppo_continuous_beta.train(ppo_continuous_beta.Args(**settings))
    assert np.mean(summary.episodic_returns[-30:]) > -400  # a random policy scores -1,200


def test_the_convolution_learns_from_colour_pixels(vector_script):
    settings = dict(num_steps=32, total_timesteps=1600, update_epochs=4, learning_rate=3e-3)
    env = dict(env_id="scripted_envs:Cue-v0", env_kwargs={"action": ACTION[vector_script.SCRIPT]})
    summary = train_tiny(vector_script, **env, **settings)
    assert np.mean(summary.episodic_returns[-200:]) > 0.9  # a blind policy scores 0.5

"""Given the same starting weights, actions and shuffles, train learns what the peer learns."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from helpers import build_agent, load, read_curves, spy, tiny, watch_gae
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.vec_env import DummyVecEnv

import ppo_atari
import ppo_discrete
from benchmark import peer as peer_module


def pair_weights(agent, policy):
    """Each of our parameters' names, with the peer's parameter in the same place."""
    extractor = policy.mlp_extractor
    layers = [
        policy.features_extractor,
        extractor.policy_net,
        policy.action_net,
        extractor.value_net,
        policy.value_net,
    ]
    theirs = [parameter for layer in layers for parameter in layer.parameters()]
    return dict(zip(dict(agent.named_parameters()), theirs, strict=True))


def train_both(script, args, monkeypatch):
    """The weights at the start, after our training and after the peer's, each as one vector."""
    T, N = args.num_steps, args.num_envs
    script.set_up(args)
    start = build_agent(script, args)
    shuffles, steps = spy(monkeypatch, torch, "randperm"), spy(monkeypatch, SyncVectorEnv, "step")
    monkeypatch.setattr(
        script, "make_seeds", lambda seed, step, count: [1000 * seed + i for i in range(count)]
    )
    script.train(args)

    actions = (torch.as_tensor(arguments[1]) for arguments, _ in steps)
    # Its rows go by environment first.
    orders = (rows.numpy() % N * T + rows.numpy() // N for _, rows in shuffles)
    monkeypatch.setattr(CategoricalDistribution, "sample", lambda _: next(actions))
    monkeypatch.setattr(np.random, "permutation", lambda _: next(orders))
    # Our games: its frame stack starts an episode with blanks, and ours with the first frame.
    monkeypatch.setattr(
        peer_module, "make_peer_envs", lambda *_: DummyVecEnv([partial(script.make_env, args)] * N)
    )
    peer = peer_module.make_peer(script, args)
    theirs = pair_weights(start, peer.policy)
    for name, parameter in theirs.items():
        parameter.data.copy_(start.get_parameter(name))
    peer.learn(args.total_timesteps)
    weights = start.state_dict(), load()["agent"], theirs
    return [torch.cat([each[name].detach().flatten() for name in theirs]) for each in weights]


@pytest.mark.parametrize(
    ("script", "env_id", "env_kwargs"),
    [
        (ppo_discrete, "CartPole-v1", {"max_episode_steps": 20}),
        (ppo_atari, "BreakoutNoFrameskip-v4", {"max_num_frames_per_episode": 400}),
    ],
    ids=["ppo_discrete", "ppo_atari"],
)
def test_training_ends_at_stable_baselines3s_weights(script, env_id, env_kwargs, monkeypatch):
    # The peer clips values by another formula, and lowers its rate one batch sooner.
    settings = dict(
        clip_vloss=False, anneal_lr=False, clip_coef=0.005, num_steps=64, total_timesteps=256
    )
    if script is ppo_discrete:  # it keeps its running statistics another way too
        settings |= dict(norm_obs=False, norm_reward=False)
    args = script.Args(
        **tiny(script, env_kwargs, env_id=env_id, update_epochs=2, seed=2, **settings)
    )
    estimates = watch_gae(monkeypatch, script)
    start, ours, theirs = train_both(script, args, monkeypatch)
    # The runs must have met rewards, both kinds of end and the clip, or agreeing would show little.
    rewards, _, _, terminated, truncated = np.concatenate(
        [arguments[:5] for arguments, _ in estimates], axis=1
    )
    assert rewards.any() and terminated.any() and truncated.any()
    assert read_curves()["losses/clipfrac"][:, 1].any()
    # Rounding makes 0.0004% of difference, and a missing bootstrap at the frame cap 0.7%.
    assert (ours - theirs).norm() < 0.001 * (theirs - start).norm()

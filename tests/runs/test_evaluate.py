import re
from pathlib import Path

import numpy as np
import pytest
import torch
from command_line import refusal, succeed
from helpers import SCRIPTS, load, spy, train_tiny, watch_iterations

import ppo_atari
import ppo_discrete


@pytest.mark.parametrize(("deterministic", "mode"), [(False, "sampled"), (True, "deterministic")])
def test_evaluation_prints_mean_spread_and_mode(script, deterministic, mode):
    train_tiny(script)
    settings = dict(evaluate="run/best.pt", eval_episodes=3, deterministic=deterministic)
    output, returns = succeed(script, **settings), script.evaluate(script.Args(**settings))
    assert f"{np.mean(returns):.2f}, standard deviation {np.std(returns):.2f}, over 3 episodes with {mode}" in output
    assert len(set(returns)) > 1 and "cap" not in output


def test_evaluation_ends_at_the_cap_and_says_so(vector_script):
    train_tiny(vector_script, env_kwargs={"length": -1})
    output = succeed(vector_script, evaluate="run/checkpoint.pt", eval_episodes=2, eval_max_steps=20)
    assert "2 of them were cut off at a cap" in output


def test_atari_evaluation_plays_whole_raw_games_under_a_cap(monkeypatch):
    train_tiny(ppo_atari, env_id="SpaceInvadersNoFrameskip-v4", total_timesteps=16)
    assert "1 of them were cut off" in succeed(
        ppo_atari, evaluate="run/checkpoint.pt", eval_episodes=1, eval_max_steps=9
    )
    steps = spy(monkeypatch, ppo_atari.KeepScore, "step")
    [score] = ppo_atari.evaluate(ppo_atari.Args(evaluate="run/checkpoint.pt", eval_episodes=1))
    assert score == sum(result[1] for _, result in steps) > 5
    assert {1, 2, 3} <= {result[4]["lives"] for _, result in steps}


def test_a_new_process_gives_the_same_action_and_statistics_stay_frozen(vector_script, monkeypatch):
    iterations = watch_iterations(monkeypatch, vector_script)
    train_tiny(vector_script, env_kwargs={"obs": "shifted"}, norm_obs=True, learning_rate=0.01)
    trained = iterations[-1].agent
    observations = np.random.default_rng(0).uniform(999, 1001, (30, 3)).astype(np.float32)
    expected = [trained.predict(obs).tolist() for obs in observations]
    assert len(set(map(str, expected))) > 1
    Path("use.py").write_text(
        f"import {vector_script.SCRIPT} as ppo\n"
        "agent, args = ppo.load_agent('run/checkpoint.pt')\n"
        f"print([agent.predict(obs).tolist() for obs in {observations.tolist()}])\n"
    )
    assert succeed("use.py").splitlines()[-1] == str(expected)
    learning = spy(monkeypatch, vector_script.Moments, "update")
    vector_script.evaluate(vector_script.Args(evaluate="run/checkpoint.pt"))
    assert not learning


def test_a_loaded_agent_acts_in_the_environment_it_was_trained_in(script):
    train_tiny(script)
    agent, args = script.load_agent("run/best.pt")
    env = script.make_env(args)
    obs, _ = env.reset(seed=0)
    assert agent.predict(obs) in env.action_space
    assert len({str(agent.predict(obs, np.random.default_rng(seed))) for seed in range(20)}) > 1


def test_a_bad_checkpoint_is_refused_by_name(script):
    other = SCRIPTS[SCRIPTS.index(script) - 1]
    train_tiny(script, total_timesteps=16)
    train_tiny(other, total_timesteps=16, run_dir="other")
    Path("cut.pt").write_bytes(Path("run/checkpoint.pt").read_bytes()[:-100])
    torch.save(load()["agent"], "weights.pt")
    torch.save(load() | {"format_version": 99}, "newer.pt")
    torch.save(load() | {"agent": {}}, "edited.pt")
    reasons = {
        "missing.pt": "cannot read",
        "cut.pt": "cut short",
        "weights.pt": f"not a checkpoint of {script.SCRIPT}.py",
        "other/checkpoint.pt": f"use {other.SCRIPT}.py",
        "newer.pt": "newer format 99",
        "edited.pt": "does not fit",
    }
    for name, reason in reasons.items():
        message = refusal(script, evaluate=name)
        assert Path(name).name in message and reason in message
    assert re.search("cannot read.*nowhere", refusal(script, resume="nowhere"))


def test_a_training_flag_is_refused_and_an_environment_flag_is_used():
    train_tiny(ppo_discrete)
    assert "--gamma has no effect" in refusal(ppo_discrete, evaluate="run/best.pt", gamma=0.5)
    output = succeed(ppo_discrete, evaluate="run/best.pt", env_kwargs={"length": -1}, eval_max_steps=9)
    assert "10 of them were cut off" in output

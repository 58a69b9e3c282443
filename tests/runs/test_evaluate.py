from pathlib import Path

import numpy as np
import pytest
import torch
from command_line import call, refusal, succeed
from helpers import SCRIPTS, load, scripted, spy, tiny, train_tiny, watch_iterations

import ppo_atari
import ppo_discrete


@pytest.mark.parametrize(("deterministic", "mode"), [(False, "sampled"), (True, "deterministic")])
def test_evaluation_prints_mean_spread_and_mode(script, deterministic, mode):
    train_tiny(script)
    settings = dict(evaluate="run/best.pt", eval_episodes=8, deterministic=deterministic)
    output, returns = succeed(script, **settings), script.evaluate(script.Args(**settings))
    assert (
        f"at step 64: mean return {np.mean(returns):g}, standard deviation {np.std(returns):g}"
        in output
    )
    assert f"over 8 episodes with {mode} actions" in output
    assert len(set(returns)) > 1 and "cap" not in output


def test_evaluation_ends_at_the_cap_and_says_so(vector_script):
    train_tiny(vector_script, env_kwargs={"length": -1})
    output = succeed(
        vector_script, evaluate="run/checkpoint.pt", eval_episodes=2, eval_max_steps=20
    )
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
    learning = spy(monkeypatch, vector_script.Mean, "add")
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
        "missing.pt": "is missing",
        "cut.pt": "damaged",
        "weights.pt": "not a checkpoint",
        "other/checkpoint.pt": f"of {other.SCRIPT}.py",
        "newer.pt": "format 99",
    }
    for name, reason in reasons.items():
        message = refusal(script, evaluate=name)
        assert Path(name).name in message and reason in message
    assert "does not fit" in refusal(script, evaluate="edited.pt")
    assert "nowhere is missing" in refusal(script, resume="nowhere")


def test_one_environment_plays_every_episode(vector_script):
    train_tiny(vector_script, **scripted(vector_script, "Playlist"))
    assert vector_script.evaluate(vector_script.Args(evaluate="run")) == [0, 10, 20, 30, 40] * 2


def test_atari_starts_a_new_game_after_one_that_was_cut_off():
    # Each frame costs a point or two.
    train_tiny(ppo_atari, env_id="ALE/Skiing-v5", total_timesteps=16)
    scores = ppo_atari.evaluate(ppo_atari.Args(evaluate="run", eval_episodes=3, eval_max_steps=50))
    assert all(-400 < score < -300 for score in scores)


def test_given_env_kwargs_are_laid_over_the_stored_ones():
    train_tiny(ppo_discrete, env_id="FrozenLake-v1", env_kwargs={"is_slippery": False})
    _, args = ppo_discrete.load_agent("run", env_kwargs={"max_episode_steps": 50})
    assert args.env_kwargs == {"is_slippery": False, "max_episode_steps": 50}
    _, args = ppo_discrete.load_agent(
        "run", env_id="FrozenLake8x8-v1", env_kwargs={"map_name": "4x4"}
    )
    assert args.env_kwargs == {"map_name": "4x4"}  # they were for another environment


def test_a_seed_given_from_python_takes_effect_even_at_its_default(script):
    train_tiny(script, seed=7)
    stored, seven, one = (
        script.evaluate(script.Args(evaluate="run", eval_episodes=4, **given))
        for given in ({}, {"seed": 7}, {"seed": 1})
    )
    assert stored == seven != one


def test_small_returns_are_printed_in_significant_digits(vector_script):
    settings = tiny(vector_script, **scripted(vector_script, "Playlist", pays=[0.0004]))
    assert "mean return of 0.0004" in succeed(vector_script, **settings)
    assert "mean return 0.0004," in succeed(vector_script, evaluate="run")


def test_an_observation_that_is_not_finite_stops_an_evaluation(vector_script):
    train_tiny(vector_script)
    fault = {"fault": "observation", "fault_at": 2}
    assert "observation is NaN" in refusal(
        vector_script, evaluate="run", env_kwargs=fault, deterministic=True
    )


def test_code_that_came_with_a_checkpoint_runs_only_when_named(script):
    train_tiny(script, run_dir="download", total_timesteps=16)
    checkpoint = load("download/checkpoint.pt")
    name = checkpoint["settings"]["env_id"].partition(":")[2]
    for module in ("download.extra", "my_own"):
        Path(*module.split(".")).with_suffix(".py").write_text(
            f"import scripted_envs; print('{module} ran')"
        )
        checkpoint["settings"]["env_id"] = f"{module}:{name}"
        torch.save(checkpoint, "download/checkpoint.pt" if "." in module else "download/own.pt")
    for flag in ("evaluate", "resume", "init_from"):
        status, output = call(script.__file__, **{flag: "download"})
        assert status == 1 and "give --env-id" in output and "download.extra ran" not in output
    named = succeed(
        script.__file__, evaluate="download", env_id=f"download.extra:{name}", eval_episodes=1
    )
    assert "download.extra ran" in named
    assert "my_own ran" in succeed(script.__file__, evaluate="download/own.pt", eval_episodes=1)

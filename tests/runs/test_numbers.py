"""Figures and settings that could mislead without a word."""

import pickle
import random
from dataclasses import asdict, fields

import numpy as np
import pytest
import torch
from command_line import refusal, succeed
from helpers import is_atari, load, make_agent, same_weights, scripted, spy, tiny, train_tiny

import ppo_atari
import ppo_continuous_beta
import ppo_discrete


def test_the_printed_score_describes_the_end_of_a_short_run(vector_script):
    settings = scripted(vector_script, "Playlist", pays=[0] * 24 + [500] * 8)
    assert "a mean return of 500 up to step 64" in succeed(
        vector_script, **tiny(vector_script, **settings)
    )


def test_a_run_in_which_no_episode_ended_says_so(script):
    output = succeed(script, **tiny(script, {"frames" if is_atari(script) else "length": -1}))
    assert "no episode ended in 32 steps per environment" in output and "mean return" not in output


@pytest.mark.parametrize(
    ("script", "change"),
    [
        (ppo_discrete, {"norm_obs": False}),
        (ppo_continuous_beta, {"norm_obs": False}),
        (ppo_continuous_beta, {"concentration_power": 1}),
    ],
)
def test_the_network_of_a_checkpoint_cannot_be_changed(script, change):
    train_tiny(script, total_timesteps=16)
    flag = f"--{next(iter(change)).replace('_', '-')} cannot change"
    assert flag in refusal(script, evaluate="run", **change)
    assert flag in refusal(script, init_from="run", **change)


def test_an_array_setting_is_asked_for_again_and_no_other_is_printed(script, capsys):
    own = {"game": True, "frames": 40} if is_atari(script) else tiny(script)["env_kwargs"]
    given = {"habit": "a secret", "extra": np.arange(2)} | own
    train_tiny(script, env_id="scripted_envs:Untidy-v0", env_kwargs=given, stop_at=16)
    output = capsys.readouterr().out
    assert output.count("Warning") == 1 and "env_kwargs extra" in output and "secret" not in output
    with pytest.raises(script.RunError, match="extra could not be saved"):
        script.evaluate(script.Args(evaluate="run"))
    again = {"extra": given["extra"]}
    assert script.train(script.Args(resume="run", env_kwargs=again)).global_step == 64


def test_the_callers_random_numbers_go_on_as_they_were(script):
    def draw_after(call):
        script.seed_everything(5)
        call()
        return random.random(), np.random.rand(), torch.rand(()).item()

    expected = draw_after(lambda: None)
    assert draw_after(lambda: train_tiny(script, total_timesteps=16)) == expected
    assert (
        draw_after(lambda: script.evaluate(script.Args(evaluate="run", eval_episodes=1)))
        == expected
    )
    assert draw_after(lambda: script.load_agent("run")) == expected


def test_learn_starts_from_the_checkpoint_that_it_is_given(script):
    train_tiny(script, total_timesteps=16, seed=2)
    args = script.resolve_args(script.Args(**tiny(script, init_from="run")))
    start = next(script.learn(args, yield_start=True))
    assert same_weights({"agent": dict(start.agent.named_parameters())}, load())


def test_predict_refuses_an_observation_of_another_shape(script):
    agent, _ = make_agent(script)
    wrong = np.zeros((84, 84, 4), np.uint8) if is_atari(script) else np.zeros(1, np.float32)
    with pytest.raises(script.RunError, match="the observation"):
        agent.predict(wrong)


def test_a_misspelt_choice_from_python_is_refused(script):
    with pytest.raises(script.RunError, match="--env-backend"):
        train_tiny(script, env_backend="worker")


def test_two_checkpoints_of_a_run_play_the_same_episodes(script, monkeypatch):
    plays = spy(monkeypatch, script, "play")
    train_tiny(script, stop_at=16)
    script.evaluate(script.Args(evaluate="run", eval_episodes=2))
    script.train(script.Args(resume="run", stop_at=32))
    script.evaluate(script.Args(evaluate="run", eval_episodes=2))
    seeds = [arguments[3] for arguments, _ in plays]
    assert seeds[:2] == seeds[2:] and seeds[0] != seeds[1]


def test_a_step_limit_that_would_count_frames_is_refused():
    game = dict(env_id="ALE/Pong-v5", env_kwargs={"max_episode_steps": 400})
    assert "max_num_frames_per_episode" in refusal(ppo_atari, **tiny(ppo_atari, **game))


def test_args_is_a_plain_dataclass_that_remembers_what_was_given(script):
    args = script.Args(seed=script.Args.seed)
    assert list(vars(args)) == list(asdict(args)) == [flag.name for flag in fields(args)]
    copy = pickle.loads(pickle.dumps(args))
    assert copy == script.Args(**vars(args)) and copy.given == {"seed"}

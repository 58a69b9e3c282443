"""Given only a task and a budget, a script must not lose the signal. In a quiz, chance is 0.5."""

import numpy as np
import pytest
from command_line import succeed
from helpers import learn_figure, load, scripted, tiny

import ppo_continuous_beta


@pytest.mark.parametrize(
    "question",
    [
        {"units": (1000, 1)},
        {"units": (1e-3, 1e-6)},
        {"units": (1000, 1), "offset": 5000},
        {"pays": (0, 20_000)},
        {"pays": (-1e-5, 1e-5)},
    ],
    ids=str,
)
def test_the_units_of_observations_and_rewards_do_not_matter(vector_script, question):
    assert (
        learn_figure(vector_script, 30_000, scripted(vector_script, "Quiz", **question), "right")
        > 0.85
    )


@pytest.mark.parametrize(("shows", "share"), [("grid", 0.7), ("lamp", 0.85)])
def test_a_picture_keeps_its_small_codes_and_its_colour(vector_script, shows, share):
    assert (
        learn_figure(vector_script, 20_000, scripted(vector_script, "Quiz", shows=shows), "right")
        > share
    )


def test_a_large_constant_does_not_hide_a_reward():
    task = dict(env_id="scripted_envs:Verdict-v0")
    assert learn_figure(ppo_continuous_beta, 30_000, task, "action") == pytest.approx(0.6, abs=0.1)


def test_a_picture_task_is_played_as_it_was_written(vector_script):
    settings = tiny(vector_script, **scripted(vector_script, "Canvas"), total_timesteps=96)
    assert "9, 12, 3]) is an image" in succeed(vector_script, **settings)
    assert load()["recent_returns"] == [40, 40]
    assert vector_script.train(vector_script.Args(resume="run")).episodic_lengths == [40, 40]


def test_stacked_frames_differ_though_one_array_is_redrawn():
    env = ppo_continuous_beta.make_env(
        ppo_continuous_beta.Args(env_id="scripted_envs:Canvas-v0", frame_stack=4)
    )
    env.reset()
    frames = [env.step(np.zeros(1))[0] for _ in range(3)][-1]
    assert frames[:, 0, 0, 0].tolist() == [0, 1, 2, 3]


def test_the_start_says_over_what_range_it_explores():
    assert "exploring all of Box(10.0, 11.0" in succeed(
        ppo_continuous_beta, **tiny(ppo_continuous_beta, {"action": "narrow"})
    )

"""No single value wrecks a scale, given only a task and a budget. In a quiz, chance is 0.5."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import learn_figure, scripted

import ppo_continuous_beta
import ppo_discrete

# The Beta script's runs take far longer, and test_scales.py checks its normaliser quickly.
QUICK_AND_SLOW = pytest.mark.parametrize(
    "vector_script",
    [ppo_discrete, pytest.param(ppo_continuous_beta, marks=pytest.mark.slow)],
    ids=lambda script: script.SCRIPT,
)


def wild(script, name, **env_kwargs):
    return scripted(script, name, **env_kwargs) | {"env_id": f"wild_envs:{name}-v0"}


def train(script, steps, task):
    return script.train(script.Args(**task, total_timesteps=steps, run_dir="run", cuda=False))


def evaluate(script, **env_kwargs):
    return np.mean(script.evaluate(script.Args(evaluate="run", env_kwargs=env_kwargs, cuda=False)))


def test_a_glitch_early_or_in_the_last_batch_leaves_the_saved_agent_as_it_would_have_been():
    scores = []
    for at in (None, 7, 2560):
        shutil.rmtree("run", ignore_errors=True)
        train(ppo_discrete, 40_960, dict(env_id="wild_envs:Glitch-v0", env_kwargs={"at": at}))
        scores.append(evaluate(ppo_discrete, at=None))
    clean, early, late = scores
    assert early > 150 and late > 0.8 * clean > 120  # a wrecked scale scores under 50


@QUICK_AND_SLOW
def test_a_gauge_that_fails_one_time_in_fifty_is_read(vector_script):
    task = wild(vector_script, "Gauge", fails=0.02)
    assert learn_figure(vector_script, 30_000, task, "right") > 0.82


@QUICK_AND_SLOW
def test_readings_that_never_varied_in_training_are_ignored(vector_script):
    train(vector_script, 20_000, wild(vector_script, "Gauge"))
    assert evaluate(vector_script, steady=101) == evaluate(vector_script) > 14  # of 20


@pytest.mark.parametrize("at", ["always", 1200], ids=["always", "in the last batch"])
@QUICK_AND_SLOW
def test_a_bright_pixel_does_not_hide_small_codes(vector_script, at):
    train(vector_script, 20_480, wild(vector_script, "Marked", at=at))
    assert evaluate(vector_script, at="always" if at == "always" else None) > 17


@pytest.mark.slow
def test_many_rare_features_do_not_hide_a_switch():
    task = wild(ppo_discrete, "Switches")
    assert learn_figure(ppo_discrete, 4096, task, "right") > 0.65


def test_learning_recovers_from_one_huge_fine(vector_script):
    assert learn_figure(vector_script, 40_000, wild(vector_script, "Fined"), "right") > 0.85


def test_a_new_stage_that_pays_far_less_is_learnt(vector_script):
    train(vector_script, 10_240, scripted(vector_script, "Quiz", pays=(0, 1000)))
    task = wild(vector_script, "NewRule") | {"init_from": Path("run")}
    assert learn_figure(vector_script, 20_480, task, "right") > 0.8


@pytest.mark.parametrize("end", ["truncated", "terminated"])
def test_a_fee_in_every_reward_changes_nothing(vector_script, end):
    free, charged = (
        learn_figure(
            vector_script, 30_000, wild(vector_script, "Battery", fee=fee, end=end), "profit"
        )
        for fee in (0, 100)
    )
    assert charged > 0.9 * free > 50

"""The GPU path, on a pretend second device. It says nothing of kernels or speed."""

from collections import Counter

import numpy as np
import pytest
import torch
from helpers import import_edited, is_atari, load, same_weights, tiny, train_tiny
from pretend_gpu import FAR, PretendGpu

import ppo_atari
import ppo_discrete

GPU = str(FAR)


def train_resume_and_evaluate(script, **settings):
    """Moves between the devices at each resume, and returns the scores."""
    with PretendGpu():
        train_tiny(script, **settings, device=GPU, stop_at=16)
    script.train(script.Args(resume="run", stop_at=32))
    with PretendGpu() as gpu:
        script.train(script.Args(resume="run", device=GPU))
        agent, args = script.load_agent("run", device=GPU)
        assert agent.device == FAR
        assert agent.predict(script.make_env(args).reset(seed=0)[0]) in agent.action_space
        scores = script.evaluate(script.Args(evaluate="run", device=GPU, eval_episodes=2))
    assert gpu.crossings
    return scores


def assert_same_as_on_the_cpu(script, **settings):
    scores = train_resume_and_evaluate(script, **settings)
    train_tiny(script, **settings, run_dir="cpu", stop_at=16)
    for stop_at in (32, 64):
        script.train(script.Args(resume="cpu", stop_at=stop_at))
    assert same_weights(load(), load("cpu/checkpoint.pt"))
    assert scores == script.evaluate(script.Args(evaluate="cpu", eval_episodes=2))


def test_a_run_trains_resumes_both_ways_and_evaluates(script):
    assert_same_as_on_the_cpu(script)


@pytest.mark.parametrize("obs", ["image", "dict"])
def test_pictures_and_float64_observations_do_too(vector_script, obs):
    action = {"action": "multi"} if vector_script is ppo_discrete else {}
    assert_same_as_on_the_cpu(vector_script, env_kwargs={"obs": obs} | action)


def count_crossings(script, **sizes):
    """Copies to the device and reads from it, in a second iteration in which no episode ends."""
    endless = {"frames" if is_atari(script) else "length": -1}
    with PretendGpu() as gpu:
        iterations = script.learn(script.Args(**tiny(script, endless, device=GPU, **sizes)))
        next(iterations)
        gpu.crossings.clear()
        next(iterations)
    ways = Counter()
    for (way, _), count in gpu.crossings.items():
        ways[way] += count
    return ways["to device"], ways["to host"]


def assert_few_crossings(script):
    """One each way for a step, one shuffle for an epoch, and one read for each of 7 metrics."""
    for steps, epochs, minibatches in [(4, 1, 2), (8, 3, 4)]:
        found = count_crossings(
            script, num_steps=steps, update_epochs=epochs, num_minibatches=minibatches
        )
        arrays = 2 if is_atari(script) else 4  # sent once to make the batch
        reads = 2 if is_atari(script) else 3  # the values, their successors' and lengths_differ
        assert found == (steps + arrays + epochs, steps + reads + 7)


def test_an_iteration_crosses_a_fixed_number_of_times(script):
    assert_few_crossings(script)


def test_a_checkpoint_holds_nothing_of_the_device(script, monkeypatch):
    saved, save = [], torch.save
    monkeypatch.setattr(torch, "save", lambda state, file: (saved.append(state), save(state, file)))
    with PretendGpu():
        train_tiny(script, device=GPU, stop_at=16)
        parts = [saved[-1]["agent"], *saved[-1]["optimizer"].values()]
        tensors = [one for part in parts for one in part.values() if torch.is_tensor(one)]
        assert FAR not in [tensor.device for tensor in tensors]


@pytest.mark.parametrize(
    ("script", "right", "wrong"),
    [
        (ppo_discrete, "normalize(obs), device=device)", "normalize(obs))"),
        (ppo_discrete, "policy.sample().cpu().numpy()", "policy.sample().numpy()"),
        (ppo_discrete, "np.atleast_2d(flat)), device=self.device", "np.atleast_2d(flat))"),
        (ppo_discrete, "rewards.astype(np.float32)", "rewards"),
        (ppo_discrete, "nn.Buffer(make_padding(action_space))", "make_padding(action_space)"),
        (ppo_atari, "torch.zeros(3, T, N, device=obs.device)", "torch.zeros(3, T, N)"),
        (ppo_atari, "torch.as_tensor(truncated, device=obs.device)", "torch.as_tensor(truncated)"),
    ],
    ids=lambda value: getattr(value, "SCRIPT", ""),
)
def test_a_planted_fault_of_devices_is_caught(script, right, wrong):
    mine = import_edited(script, (right, wrong))
    with pytest.raises(AssertionError, match="mixes devices|to numpy|no float64"):
        train_resume_and_evaluate(mine, env_kwargs={} if is_atari(mine) else {"action": "multi"})


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("torch.as_tensor(one).detach()", "one.item()"),
        ("logits=logits, validate_args=False", "logits=logits, validate_args=True"),
    ],
)
def test_a_planted_wait_is_caught(right, wrong):
    mine = import_edited(ppo_discrete, (right, wrong))
    assert np.greater(count_crossings(mine), count_crossings(ppo_discrete)).any()

"""Machines other than the one that runs the tests."""

import sys

import pytest
import torch
from command_line import refusal, succeed
from helpers import load, tiny, train_tiny

import ppo_atari
import ppo_discrete

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, or Linux's limits")


def test_a_refusal_in_a_spawned_worker_comes_back_as_its_sentence():
    spawn = "import multiprocessing; multiprocessing.set_start_method('spawn', force=True)"
    fault = {"obs": "codes", "fault": "code", "fault_at": 3}
    settings = tiny(ppo_discrete, fault, env_backend="workers", num_envs=1)
    assert "is not in MultiDiscrete" in refusal(ppo_discrete, setup=spawn, **settings)


@linux_only
def test_ataris_default_backend_never_spawns(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    envs = ppo_atari.make_envs(ppo_atari.Args(**tiny(ppo_atari, env_backend="auto")))
    envs.close()
    assert type(envs.processes[0]).__name__ == "ForkProcess"
    monkeypatch.setattr("sys.platform", "darwin")
    assert ppo_atari.choose_backend(ppo_atari.Args()) == "serial"


@pytest.mark.parametrize(("allowed", "threads"), [(2, 2), (64, 4)])
def test_atari_acts_on_one_thread_and_updates_on_those_that_it_may_use(
    allowed, threads, monkeypatch
):
    torch.set_num_threads(4)  # as torch counts them on the host
    monkeypatch.setattr("joblib.cpu_count", lambda: allowed)
    seen, original = set(), ppo_atari.Agent.policy_and_value

    def note(agent, obs):
        seen.add((torch.is_grad_enabled(), torch.get_num_threads()))
        return original(agent, obs)

    monkeypatch.setattr(ppo_atari.Agent, "policy_and_value", note)
    train_tiny(ppo_atari, num_threads=None, total_timesteps=16)
    assert seen == {(False, 1), (True, threads)}


def test_the_advice_for_a_games_ram_leads_to_a_run():
    ram = {"obs_type": "ram"}
    for script in (ppo_atari, ppo_discrete):
        settings = tiny(script, ram, env_id="ALE/MsPacman-v5")
        forget = "import sys; del sys.modules['ale_py']" * (script is ppo_discrete)
        assert "ale_py:" in refusal(script, setup=forget, **settings)
    succeed(ppo_discrete, **tiny(ppo_discrete, ram, env_id="ale_py:ALE/MsPacman-v5"))
    assert load()["global_step"] == 64


@linux_only
@pytest.mark.parametrize("obs", ["camera", "million"])
def test_observations_too_large_for_the_memory_get_a_sentence_before_any_network(
    vector_script, obs
):
    setup = "import resource, torch; resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30,) * 2)\n"
    setup += "del torch.nn.Linear"
    settings = tiny(vector_script, {"obs": obs}, num_envs=16, num_steps=64, total_timesteps=2048)
    assert "lower --num-envs" in refusal(vector_script, setup=setup, **settings)

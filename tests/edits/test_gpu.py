"""What only a real GPU can show. test_pretend_gpu.py runs everywhere."""

import numpy as np
import pytest
import torch
from command_line import succeed
from helpers import edit, is_atari, load, spy, tiny, train_tiny

pytestmark = pytest.mark.gpu


def test_a_gpu_run_saves_cpu_tensors_and_resumes_on_a_cpu(script, monkeypatch):
    updates = spy(monkeypatch, script, "ppo_loss")
    train_tiny(script, cuda=True, stop_at=32)
    assert {column.device.type for column in updates[0][0][1]} == {"cuda"}
    assert {
        value.device.type for value in [*load()["agent"].values(), *load()["optimizer"][0].values()]
    } == {"cpu"}
    assert script.train(script.Args(resume="run", device="cpu")).global_step == 64


@pytest.mark.parametrize("compiled", [False, True])
def test_a_rollout_step_makes_one_copy_each_way(script, compiled):
    def count_copies(num_steps):
        """Of a second iteration in which no episode ends."""
        endless = {"frames" if is_atari(script) else "length": -1}
        sizes = dict(num_steps=num_steps, total_timesteps=10**6, cuda=True, compile=compiled)
        iterations = script.learn(script.Args(**tiny(script, endless, **sizes)))
        next(iterations)
        with torch.profiler.profile() as profile:
            next(iterations)
        return np.array(
            [sum(way in event.name for event in profile.events()) for way in ("HtoD", "DtoH")]
        )

    assert (count_copies(16) - count_copies(8)).tolist() == [8, 8]


def test_workers_run_an_environment_that_uses_cuda(vector_script):
    wrapper = (
        "    env = gym.wrappers.TransformReward(env, lambda reward: torch.ones(1).cuda().item())\n"
    )
    mine = edit(vector_script, ("    # Your wrappers", wrapper + "    # Your wrappers"))
    succeed(
        mine,
        setup="import torch; torch.ones(1).cuda()",
        **tiny(vector_script, cuda=True, env_backend="workers"),
    )
    assert load()["global_step"] == 64

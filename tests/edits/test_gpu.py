import pytest
import torch
from helpers import load, make_agent, make_batch, spy, train_tiny

pytestmark = pytest.mark.gpu


def test_a_gpu_run_saves_cpu_tensors_and_resumes_on_a_cpu(script, monkeypatch):
    updates = spy(monkeypatch, script, "gradient_step")
    train_tiny(script, cuda=True, stop_at=32)
    assert {column.device.type for column in updates[0][0][2]} == {"cuda"}
    assert {value.device.type for value in [*load()["agent"].values(), *load()["optimizer"][0].values()]} == {"cpu"}
    assert script.train(script.Args(resume="run", device="cpu")).global_step == 64


def test_the_update_never_waits_for_the_host(script):
    agent, args = make_agent(script)
    batch = script.Batch(*(column.cuda() for column in make_batch(script, agent)))
    optimizer = script.make_optimizer(agent.cuda(), args)
    script.gradient_step(agent, optimizer, batch, args)  # the first makes Adam's state
    torch.cuda.set_sync_debug_mode("error")
    try:
        figures = script.gradient_step(agent, optimizer, batch, args)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert figures["grad_norm"] > 0

"""--compile runs the same functions, and a run that did not ask for it never calls it."""

import subprocess
import sys

import pytest
import torch
from command_line import succeed
from helpers import load, make_agent, make_batch, read_curves, tiny, train_tiny

import ppo_discrete


@pytest.mark.parametrize("cuda", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_compiled_run_learns_the_same_never_recompiles_and_shares_checkpoints(script, cuda):
    torch.compiler.reset()
    settings = dict(total_timesteps=96, learning_rate=1e-4, cuda=cuda)
    for name, compiled in [("run", True), ("eager", False)]:
        train_tiny(script, **settings, compile=compiled, run_dir=name, stop_at=32)
        with torch.compiler.set_stance("fail_on_recompile"):
            script.train(script.Args(resume=name, stop_at=80))
        script.train(script.Args(resume=name, compile=False))
    assert not load()["settings"]["compile"]
    if not cuda:  # a GPU's generator is not saved
        torch.testing.assert_close(
            load()["agent"], load("eager/checkpoint.pt")["agent"], atol=1e-4, rtol=1e-4
        )
        for tag in ("losses/value_loss", "losses/grad_norm", "charts/learning_rate"):
            assert read_curves()[tag] == pytest.approx(read_curves("eager")[tag], rel=1e-2)


def test_the_loss_traces_as_one_graph(script):
    torch.compiler.reset()
    agent, args = make_agent(script)
    batch = make_batch(script, agent)
    loss, _ = torch.compile(script.ppo_loss, fullgraph=True, backend="eager")(agent, batch, args)
    assert loss == script.ppo_loss(agent, batch, args)[0]


def test_a_default_run_never_calls_the_compiler(script):
    assert "Saved at step 64" in succeed(
        script, setup="import torch; torch.compile = lambda *_, **__: 1 / 0", **tiny(script)
    )


def test_the_compiler_can_be_switched_off_from_outside(monkeypatch):
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    command = [
        sys.executable,
        ppo_discrete.__file__,
        "--compile",
        "--total-timesteps=1024",
        "--run-dir=run",
    ]
    subprocess.run(command, check=True)
    assert load()["global_step"] == 1024

"""The speed tricks change nothing that is learnt, and trace on a GPU."""

import ctypes
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import torch._dynamo
from helpers import is_atari, load, make_agent, make_batch, read_curves, spy, train_tiny
from torch._subclasses import FakeTensorMode

import ppo_continuous_beta
import ppo_discrete


@pytest.mark.parametrize(
    ("script", "action"),
    [
        (ppo_discrete, "discrete"),
        (ppo_discrete, "multi"),
        (ppo_continuous_beta, "box"),
        (ppo_continuous_beta, "matrix"),
    ],
)
def test_acting_in_numpy_learns_what_plain_does_from_the_same_draws(script, action, monkeypatch, capsys):
    settings = dict(env_kwargs={"action": action}, total_timesteps=160, learning_rate=0.01)
    plain = train_tiny(script, run_dir="plain", **settings)
    products = spy(monkeypatch, script.np, "dot")
    fast = train_tiny(script, plain=False, **settings)
    assert len(products) >= 3 * 80 and "is off" not in capsys.readouterr().out
    assert fast.episodic_returns == pytest.approx(plain.episodic_returns, abs=1e-3)
    torch.testing.assert_close(load()["agent"], load("plain/checkpoint.pt")["agent"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("cuda", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_compiled_learns_what_plain_does_never_recompiles_and_shares_checkpoints(script, cuda, capsys):
    settings = dict(cuda=cuda, total_timesteps=96, learning_rate=1e-4)
    train_tiny(script, stop_at=16, **settings)
    torch._dynamo.utils.counters.clear()
    with torch._dynamo.config.patch(error_on_recompile=True):
        script.train(script.Args(resume="run", compile=True, stop_at=80, typed_flags=("plain",)))
    assert "is off" not in capsys.readouterr().out
    assert torch._dynamo.utils.counters["aot_autograd"]["total"] == 1
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    script.train(script.Args(resume="run", typed_flags=("compile",)))
    assert not load()["settings"]["compile"]

    # A resume starts new episodes, so the plain run stops and resumes at the same steps.
    train_tiny(script, run_dir="plain", stop_at=16, **settings)
    for stop_at in (80, None):
        script.train(script.Args(resume="plain", stop_at=stop_at))
    torch.testing.assert_close(load()["agent"], load("plain/checkpoint.pt")["agent"], atol=2e-5, rtol=0)
    for tag in ("losses/value_loss", "losses/grad_norm", "charts/learning_rate"):
        assert read_curves()[tag] == pytest.approx(read_curves("plain")[tag], rel=1e-2)


@pytest.fixture
def cuda_guard():
    """A CPU build of torch has nothing to switch CUDA devices with, which indexing needs. Meta's no-op stands in."""
    if torch.cuda.is_available() or sys.platform != "linux":
        pytest.skip("needs Linux without a GPU; with one, the GPU tests cover this")
    library = ctypes.CDLL(Path(torch.__file__).parent / "lib/libc10.so")
    guards = (ctypes.c_void_p * 15).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    cuda, meta = 1, 14  # in c10::DeviceType
    original, guards[cuda] = guards[cuda], guards[meta]
    yield
    guards[cuda] = original


class NoBackward:
    def backward(self):
        pass


@pytest.mark.parametrize("device", ["cuda", "meta"])
def test_acting_and_the_update_trace_whole_on_fake_tensors(script, device, monkeypatch, cuda_guard):
    """A stray CPU tensor, a read of a value or a break in the graph fails this. Numbers and speed are not tested.

    A CPU build of torch cannot record gradients on "cuda", so there they are given, and backward traces on "meta".
    """
    agent, args = make_agent(script)
    batch, graphs, ppo_loss = make_batch(script, agent), [], script.ppo_loss
    monkeypatch.setattr(script, "_or_plain", lambda fast, *_: fast)  # so that a failure to trace is raised
    monkeypatch.setattr(torch, "_sample_dirichlet", torch.rand_like)  # it has no fake kernel
    if device == "cuda":
        monkeypatch.setattr(script, "ppo_loss", lambda *inputs: (NoBackward(), ppo_loss(*inputs)[1]))
    if device == "meta":
        monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it has none

    def keep(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    def move(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)

    torch.compiler.reset()
    with FakeTensorMode():
        for layer in agent.modules():
            for name, value in list(layer.named_buffers(recurse=False)):
                setattr(layer, name, move(value))
            for name, value in list(layer.named_parameters(recurse=False)):
                setattr(layer, name, torch.nn.Parameter(move(value), requires_grad=device == "meta"))
        batch, optimizer = script.Batch(*map(move, batch)), script.make_optimizer(agent, args)
        for parameter in agent.parameters():
            parameter.grad = move(parameter) if device == "cuda" else None
            step = torch.zeros((), device=device)
            optimizer.state[parameter] = {"step": step, "exp_avg": move(parameter), "exp_avg_sq": move(parameter)}
        figures = script._compile_step(script.gradient_step, torch.device(device), keep)(agent, optimizer, batch, args)
        outputs = torch.compile(script._act, backend=keep, fullgraph=True)(agent, batch.observations)
    assert len(graphs) == 2
    outputs = [*figures.values(), *(outputs if is_atari(script) else [outputs])]
    assert {tensor.device.type for tensor in outputs} == {device}

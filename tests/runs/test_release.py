"""What the releases stored opens whole, and what they learnt is still learnt. See the recorders in released/."""

import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, assert_logs_whole, load, read_episodes

import ppo_atari

RELEASED = ROOT / "tests/released"
LEARNT = json.loads((RELEASED / "format-2/learnt.json").read_text())


def assert_learns_the_same(name):
    script, then = importlib.import_module(name.split(".")[0]), LEARNT[name]
    summary = script.train(script.Args(**then["settings"] | {"cuda": False}, num_threads=1, run_dir="run"))
    agent, _ = script.load_agent("run")
    weights = torch.cat([part.detach().flatten()[:: part.numel() // 100 + 1] for part in agent.parameters()])
    assert summary.episodic_returns == pytest.approx(then["returns"], rel=1e-3)
    assert (weights - torch.tensor(then["weights"])).norm() < 0.01 * then["moved"]


@pytest.mark.parametrize("game", ["Breakout", "Pong"])
def test_atari_learns_the_weights_of_the_stored_curves(game):
    assert_learns_the_same(f"ppo_atari.{game}")


@pytest.mark.parametrize("name", [name for name in LEARNT if "atari" not in name])
def test_the_other_scripts_learn_the_releases_weights_at_its_flags(name):
    assert_learns_the_same(name)


def list_adam_state(checkpoint, group_sizes):
    """As format 1 has it."""
    states, flat = list(checkpoint["optimizer"].values()), []
    for size in group_sizes:
        group, states = states[:size], states[size:]
        flat += [state[key] for key in ("exp_avg", "exp_avg_sq", "step") for state in group]
    return flat


def assert_resumes_and_extends(script):
    old = load()
    script.train(script.Args(resume="run", stop_at=32))  # loads the state, and saves it again
    new, optimizer = load(), script.make_optimizer(*script.load_agent("run"))
    if old["format_version"] == 1:
        new["optimizer"] = list_adam_state(new, [len(group["params"]) for group in optimizer.param_groups])
    torch.testing.assert_close(new["optimizer"], old["optimizer"], rtol=0, atol=0, check_stride=True)
    torch.testing.assert_close({name: new["agent"][name] for name in old["agent"]}, old["agent"], rtol=0, atol=0)
    for name in ("run_id", "global_step", "num_episodes", "recent_returns", "losses"):
        assert new[name] == old[name]
    for name, value in old["settings"].items():
        assert name == "plain" or json.dumps(new["settings"][name]) == json.dumps(value)
    assert new.keys() >= old.keys()
    assert script.train(script.Args(resume="run", total_timesteps=80)).global_step == 80
    assert load()["optimizer"][0]["step"] == 10


@pytest.mark.parametrize(
    "stored", sorted([*RELEASED.glob("ppo_*/"), *RELEASED.glob("*/*.xz")]), ids=lambda path: path.name
)
def test_a_released_run_acts_the_same_evaluates_resumes_and_extends(stored):
    script = importlib.import_module(stored.name.split(".")[0])
    if stored.is_dir():
        shutil.copytree(stored, "run")
    else:
        shutil.unpack_archive(stored, "run")
    agent, args = script.load_agent("run/checkpoint.pt")
    env, episodes = script.make_env(args), read_episodes()
    actions = [np.ravel(agent.predict(env.reset(seed=seed)[0])) for seed in range(20)]
    np.testing.assert_allclose(actions, json.loads(Path("run/actions.json").read_text()), atol=1e-5)
    for path in Path("run").glob("*.pt"):
        assert len(script.evaluate(script.Args(evaluate=path, eval_episodes=2))) == 2
    assert_resumes_and_extends(script)
    assert (read_episodes()[: len(episodes)] == episodes).all()
    assert_logs_whole()


def fill(layout):
    if isinstance(layout, dict) and layout.keys() == {"shape", "stride"}:
        return torch.empty_strided(layout["shape"], layout["stride"]).uniform_(0, 1e-3) + 4 * (not layout["shape"])
    if isinstance(layout, dict):
        return {key: fill(value) for key, value in layout.items()}
    return [fill(value) for value in layout] if isinstance(layout, list) else layout


def test_an_atari_checkpoint_of_format_1_evaluates_resumes_and_extends():
    checkpoint = fill(json.loads((RELEASED / "ppo_atari.json").read_text()))
    checkpoint["optimizer"] = [value if value.ndim else value.round() for value in checkpoint["optimizer"]]
    Path("run").mkdir()
    checkpoint |= {"torch_rng": torch.get_rng_state(), "best": tuple(checkpoint["best"])}
    torch.save(checkpoint, "run/checkpoint.pt")
    assert len(ppo_atari.evaluate(ppo_atari.Args(evaluate="run/checkpoint.pt", eval_episodes=2))) == 2
    assert_resumes_and_extends(ppo_atari)

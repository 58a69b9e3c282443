"""What the releases stored opens whole, and what they learnt is still learnt. See released/."""

import importlib
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, assert_logs_whole, load, read_episodes, spy

import ppo_atari

RELEASED = ROOT / "tests/released"
RESUMED = json.loads((RELEASED / "format-3/resumed.json").read_text())
LEARNT = json.loads((RELEASED / "format-2/learnt.json").read_text())


def assert_learns_the_same(name, flags=()):
    script, then = importlib.import_module(name.split(".")[0]), LEARNT[name]
    args = replace(
        script.parse_args(flags), **then["settings"], cuda=False, num_threads=1, run_dir="run"
    )
    summary = script.train(args)
    agent, _ = script.load_agent("run")
    weights = torch.cat(
        [part.detach().flatten()[:: part.numel() // 100 + 1] for part in agent.parameters()]
    )
    assert summary.episodic_returns == pytest.approx(then["returns"], rel=1e-3)
    assert (weights - torch.tensor(then["weights"])).norm() < 0.01 * then["moved"]


@pytest.mark.parametrize("game", ["Breakout", "Pong"])
def test_atari_learns_the_weights_of_the_stored_curves(game):
    assert_learns_the_same(f"ppo_atari.{game}")


def test_the_documented_flags_for_cleanrls_settings_learn_the_releases_weights():
    """Those settings were its defaults."""
    flags = re.search(
        r"^python ppo_discrete.py (.*)", (ROOT / "docs/algorithm.md").read_text("utf-8"), re.M
    )[1]
    assert_learns_the_same("ppo_discrete.CartPole", flags.split())


def unpack(stored):
    """Copies a released run to the folder run, and returns its script."""
    (shutil.copytree if stored.is_dir() else shutil.unpack_archive)(stored, "run")
    return importlib.import_module(stored.name.split(".")[0])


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
        new["optimizer"] = list_adam_state(
            new, [len(group["params"]) for group in optimizer.param_groups]
        )
    torch.testing.assert_close(
        new["optimizer"], old["optimizer"], rtol=0, atol=0, check_stride=True
    )
    kept = {name: old["agent"][name] for name in old["agent"] if name.endswith(("weight", "bias"))}
    torch.testing.assert_close({name: new["agent"][name] for name in kept}, kept, rtol=0, atol=0)
    for name in ("run_id", "global_step", "num_episodes", "recent_returns", "losses"):
        assert new[name] == old[name]
    ignored = (
        {"plain"} if "trunk.1.weight" in old["agent"] else {"plain", "frame_stack", "action_repeat"}
    )
    for name in old["settings"].keys() - ignored:
        assert json.dumps(new["settings"][name]) == json.dumps(old["settings"][name])
    assert new.keys() >= old.keys() - {"statistics", "numpy_rng", "best", "code"}
    assert script.train(script.Args(resume="run", total_timesteps=80)).global_step == 80
    assert load()["optimizer_name"] == "Adam"
    assert load()["optimizer"][0]["step"] == 2 * 80 / (8 * old["settings"]["num_envs"])


@pytest.mark.parametrize(
    "stored",
    sorted([*RELEASED.glob("ppo_*/"), *RELEASED.glob("*/*.xz")]),
    ids=lambda path: path.name,
)
def test_a_released_run_acts_the_same_evaluates_resumes_and_extends(stored):
    script = unpack(stored)
    agent, args = script.load_agent("run/checkpoint.pt")
    env, episodes = script.make_env(args), read_episodes()
    actions = [np.ravel(agent.predict(env.reset(seed=seed)[0])) for seed in range(20)]
    np.testing.assert_allclose(actions, json.loads(Path("run/actions.json").read_text()), atol=1e-5)
    for path in Path("run").glob("*.pt"):
        assert len(script.evaluate(script.Args(evaluate=path, eval_episodes=2))) == 2
    assert_resumes_and_extends(script)
    assert (read_episodes()[: len(episodes)] == episodes).all()
    assert_logs_whole(args.batch_size)


@pytest.mark.parametrize("stored", ["ppo_discrete.shifted", "format-3/ppo_discrete.grid.tar.xz"])
def test_a_released_best_that_still_leads_is_saved_whole(stored):
    script = unpack(RELEASED / stored)
    torch.save(load() | {"recent_returns": [1e6] * 100}, "run/best.pt")
    script.train(script.Args(resume="run"))
    assert script.load_checkpoint(Path("run/best.pt"))["global_step"] == 32
    assert len(script.evaluate(script.Args(evaluate="run/best.pt", eval_episodes=2))) == 2


@pytest.mark.parametrize(
    "stored", ["ppo_discrete.shifted", "format-2/ppo_continuous_beta.shifted.tar.xz"]
)
def test_a_released_runs_rewards_go_on_at_their_scale(stored, monkeypatch):
    script = unpack(RELEASED / stored)
    checkpoint = load()
    moments = checkpoint["statistics"]["return"]
    spread = (moments["squares"] / moments["count"]).sqrt().item()
    moments.update(
        count=moments["count"] * 1e4,
        squares=moments["squares"] * 1e4,
        mean=moments["mean"] + 10 * spread,
    )
    torch.save(checkpoint, "run/checkpoint.pt")  # as after a long run with steady returns
    calls = spy(monkeypatch, script.Agent, "scale_rewards")
    raw, scale = [], script.Agent.scale_rewards

    def note_raw(agent, rollout, *more):
        raw.append(rollout.rewards.copy())
        return scale(agent, rollout, *more)

    monkeypatch.setattr(script.Agent, "scale_rewards", note_raw)
    for stop_at in (48, 64):  # the second resume reads today's format
        script.train(script.Args(resume="run", stop_at=stop_at))
        assert calls[-1][1] == pytest.approx(raw[-1] / spread, rel=0.01)


@pytest.mark.parametrize("name", ["discrete.shifted", "discrete.grid", "continuous_beta.image"])
def test_the_latest_releases_run_resumes_with_no_jump_in_its_scales(name):
    script = unpack(RELEASED / f"format-3/ppo_{name}.tar.xz")
    checkpoint = load()
    state = checkpoint["agent"]
    for key in state:  # as after 2,000 iterations, not two
        state[key] *= 1000 if key.endswith(("count", "squares")) else 1
    torch.save(checkpoint, "run/checkpoint.pt")
    script.train(script.Args(resume="run"))
    agent, args = script.load_agent("run")
    obs = script.make_env(args).reset(seed=0)[0].ravel()

    def read(name):
        count, mean, squares = (
            state[f"statistics.{name}.{key}"].numpy() for key in ("count", "mean", "squares")
        )
        return mean, np.sqrt(squares / count)

    centre, spread = (0, state["trunk.0.brightest"].item()) if agent.pixels else read("obs")
    np.testing.assert_allclose(agent.normalize(obs), (obs - centre) / spread, atol=0.01)
    assert np.exp(agent.log_return.value) == pytest.approx(np.hypot(*read("return")), rel=0.01)
    assert agent.level.count == 0


@pytest.mark.parametrize("name", RESUMED)
def test_the_latest_releases_atari_run_goes_on_as_it_would_have(name):
    script = unpack(RELEASED / f"format-3/{name}.tar.xz")
    losses = script.train(script.Args(resume="run")).losses
    assert losses == pytest.approx(RESUMED[name], rel=1e-2, abs=1e-4)


def test_a_stored_step_limit_still_counts_frames():
    unpack(RELEASED / "format-3/ppo_atari.cue.tar.xz")
    checkpoint = load()
    checkpoint["settings"]["env_kwargs"] = {"max_episode_steps": 400}
    torch.save(checkpoint, "run/checkpoint.pt")
    args = ppo_atari.resolve_args(ppo_atari.Args(resume="run"))
    assert args.env_kwargs == {"max_num_frames_per_episode": 400}


def fill(layout):
    if isinstance(layout, dict) and layout.keys() == {"shape", "stride"}:
        return torch.empty_strided(layout["shape"], layout["stride"]).uniform_(0, 1e-3) + 4 * (
            not layout["shape"]
        )
    if isinstance(layout, dict):
        return {key: fill(value) for key, value in layout.items()}
    return [fill(value) for value in layout] if isinstance(layout, list) else layout


def test_an_atari_checkpoint_of_format_1_evaluates_resumes_and_extends():
    checkpoint = fill(json.loads((RELEASED / "ppo_atari.json").read_text()))
    checkpoint["optimizer"] = [
        value if value.ndim else value.round() for value in checkpoint["optimizer"]
    ]
    Path("run").mkdir()
    checkpoint |= {"torch_rng": torch.get_rng_state(), "best": tuple(checkpoint["best"])}
    torch.save(checkpoint, "run/checkpoint.pt")
    Path("run/episodes.csv").write_text(
        "global_step,episodic_return,episodic_length\n31,1.0,20\n32,1.0,20\n"
    )
    assert (
        len(ppo_atari.evaluate(ppo_atari.Args(evaluate="run/checkpoint.pt", eval_episodes=2))) == 2
    )
    assert_resumes_and_extends(ppo_atari)

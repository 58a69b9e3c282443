"""Programs written against commit 783eecf keep working, and what it stored opens whole. See released/record.py."""

import importlib
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, assert_logs_whole, is_atari, load, make_agent, make_batch, read_episodes, spy, train_tiny
from released.interface import describe, look_up

import ppo_atari

RELEASED = ROOT / "tests/released"


def test_every_name_keeps_its_parameters_in_order():
    for line in (RELEASED / "interface.txt").read_text().splitlines():
        name, *old = line.split()
        module, path = name.split(":")
        _, *new = describe(name, look_up(importlib.import_module(module), path.split("."))).split()
        if old:
            positional = old[: old.index("*")]
            assert [word.rstrip("=") for word in new[: len(positional)]] == [word.rstrip("=") for word in positional], (
                name
            )
            assert all(word in new or f"{word}=" in new for word in old), name
            assert all(word.endswith("=") for word in set(new) - set(old)), name
            assert not path.endswith("Args") or new.index("*") == len(positional), name


def test_a_star_import_gives_every_released_name(script):
    lines = (RELEASED / "interface.txt").read_text().splitlines()
    names = {line.split()[0].split(":")[1].split(".")[0] for line in lines if line.startswith(script.SCRIPT)}
    assert names <= set(script.__all__)


def test_every_flag_is_still_taken(script):
    [line] = [
        line for line in (RELEASED / "interface.txt").read_text().splitlines() if f"{script.SCRIPT}:Args " in line
    ]
    flags, expected = [], {}
    for name in [word.rstrip("=") for word in line.split()[1:-2]]:
        value, flag = getattr(script.Args(), name), f"--{name.replace('_', '-')}"
        expected[name] = not value if isinstance(value, bool) else value
        if isinstance(value, bool):
            flags.append(flag.replace("--", "--no-") if value else flag)
        else:
            flags += [flag, *map(str, value if isinstance(value, tuple) else [value])]
    args = script.parse_args(flags)
    assert {name: getattr(args, name) for name in expected} == expected


def assert_resumes_and_extends(script, monkeypatch, group_sizes):
    old, steps = load(), spy(monkeypatch, script, "gradient_step")
    seen, restore = {}, script.restore_run
    monkeypatch.setattr(script, "restore_run", lambda run: restore(run) or seen.update(script.make_checkpoint(run)))
    script.train(script.Args(resume="run", plain=True, stop_at=48))
    flat, start = [], 0
    for size in group_sizes(steps[0][0][1]):
        states = [seen["optimizer"][index] for index in range(start, start + size)]
        flat, start = flat + [state[key] for key in ("exp_avg", "exp_avg_sq", "step") for state in states], start + size
    torch.testing.assert_close(flat, old["optimizer"], rtol=0, atol=0, check_stride=True)
    torch.testing.assert_close({name: seen["agent"][name] for name in old["agent"]}, old["agent"], rtol=0, atol=0)
    assert script.train(script.Args(resume="run", total_timesteps=80)).global_step == 80
    assert (load()["format_version"], load()["optimizer"][0]["step"]) == (2, 10)


def count_parameters(optimizer):
    return [len(group["params"]) for group in optimizer.param_groups]


@pytest.mark.parametrize("folder", sorted(RELEASED.glob("ppo_*/")), ids=lambda folder: folder.name)
def test_a_released_run_acts_the_same_evaluates_resumes_and_extends(folder, monkeypatch):
    script = importlib.import_module(folder.name.split(".")[0])
    shutil.copytree(folder, "run")
    agent, args = script.load_agent("run/checkpoint.pt")
    env, episodes = script.make_env(args), read_episodes()
    actions = [np.ravel(agent.predict(env.reset(seed=seed)[0])) for seed in range(20)]
    np.testing.assert_allclose(actions, json.loads((folder / "actions.json").read_text()), atol=1e-5)
    assert len(script.evaluate(script.Args(evaluate="run/checkpoint.pt"))) == 10
    assert_resumes_and_extends(script, monkeypatch, count_parameters)
    assert (read_episodes()[: len(episodes)] == episodes).all()
    assert_logs_whole()


def fill(layout):
    if isinstance(layout, dict) and layout.keys() == {"shape", "stride"}:
        return torch.empty_strided(layout["shape"], layout["stride"]).uniform_(0, 1e-3) + 4 * (not layout["shape"])
    if isinstance(layout, dict):
        return {key: fill(value) for key, value in layout.items()}
    return [fill(value) for value in layout] if isinstance(layout, list) else layout


def test_a_released_atari_checkpoint_evaluates_resumes_and_extends(monkeypatch):
    checkpoint = fill(json.loads((RELEASED / "ppo_atari.json").read_text()))
    checkpoint["optimizer"] = [value if value.ndim else value.round() for value in checkpoint["optimizer"]]
    Path("run").mkdir()
    torch.save(
        checkpoint | {"torch_rng": torch.get_rng_state(), "best": tuple(checkpoint["best"])}, "run/checkpoint.pt"
    )
    assert len(ppo_atari.evaluate(ppo_atari.Args(evaluate="run/checkpoint.pt", eval_episodes=2))) == 2
    assert_resumes_and_extends(ppo_atari, monkeypatch, count_parameters)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_released_update_equals_todays(script, compiled, monkeypatch):
    monkeypatch.setattr(script, "_compile_step", partial(script._compile_step, backend="eager"))
    (agent, args), (twin, _) = make_agent(script, learning_rate=1e-4), make_agent(script)
    batch, groups, optimizer = (
        make_batch(script, agent),
        [script.make_adam(agent.parameters())],
        script.make_optimizer(twin, args),
    )
    groups[0]["lr"].fill_(1e-4)
    update = script.compile_update(groups) if compiled else script.update_minibatch
    for _ in range(3):
        found = update(agent, groups, batch, torch.arange(8), args)
        torch.testing.assert_close(found, script.gradient_step(twin, optimizer, batch, args), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(agent.state_dict(), twin.state_dict(), rtol=0, atol=3e-6)
    assert script.get_adam_state(groups)[-1] == 3


def test_a_loop_made_of_released_parts_trains_saves_and_resumes(script):
    train_tiny(script, stop_at=16)
    args, rng = script.resolve_args(script.Args(resume="run")), script.seed_everything(1)
    agent = script.Agent(*script.get_spaces(args), args)
    groups, envs = [script.make_adam(agent.parameters())], script.make_envs(args)
    with script.open_run(args, agent, groups, rng) as run:
        obs = agent.preprocess(envs.reset(seed=script.make_env_seeds(1, run.global_step, 2))[0])
        assert obs.shape[1:] == agent.obs_shape
        actions = agent.make_actor(rng)(obs)
        envs.step(actions[0] if is_atari(script) else agent.to_env(actions))
        while run.has_work:
            run.global_step += args.batch_size
            figures = script.update_minibatch(agent, groups, make_batch(script, agent), torch.arange(8), args)
            script.log_iteration(run, [], {"value_loss": figures["value_loss"].item()}, np.zeros(2), np.ones(2))
            script.save_if_due(run)
    assert (script.summarize(run).global_step, load()["optimizer"][0]["step"]) == (64, 2 + 3)

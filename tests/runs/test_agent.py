"""The trained agents that the docs offer."""

import importlib
import re
import shlex

import numpy as np
import pytest
import torch
from command_line import succeed
from helpers import ROOT, train_tiny

import ppo_atari

AGENT = ROOT / "agents/breakout.pt"
SMALL_AGENTS = re.findall(
    r"python (\w+).py --evaluate (agents/\S+)", (ROOT / "docs/usage.md").read_text("utf-8")
)
GOOD_SCORES = {
    "CartPole-v1": 475,
    "LunarLander-v3": 200,
    "HalfCheetah-v5": 4000,
    "BipedalWalker-v3": 200,
}


def test_the_readmes_command_plays_breakout_well(monkeypatch):
    command = re.search(
        r"^python ppo_atari.py (--evaluate .*?) --render",
        (ROOT / "README.md").read_text("utf-8"),
        re.M,
    )
    monkeypatch.chdir(ROOT)
    output = succeed(ppo_atari, flags=shlex.split(command[1]), eval_episodes=3, eval_max_steps=2000)
    # A random policy scores under 2. The margin is for CPUs whose rounding leads to other games.
    assert (
        float(re.search(r"BreakoutNoFrameskip-v4 at step 9999360: mean return ([\d.]+)", output)[1])
        > 200
    )


def test_the_agent_is_the_end_of_the_stored_curve():
    checkpoint = ppo_atari.load_checkpoint(AGENT)
    curve = (ROOT / "benchmark/results/atari/BreakoutNoFrameskip-v4-ours-1.csv").read_text("utf-8")
    step, score = map(float, curve.splitlines()[-1].split(","))
    assert checkpoint["global_step"] == step == 9_999_360
    assert round(sum(checkpoint["recent_returns"]) / 100, 2) == score
    assert not checkpoint["optimizer"] and AGENT.stat().st_size < 8e6


def test_training_can_start_from_the_agent():
    train_tiny(ppo_atari, env_id="BreakoutNoFrameskip-v4", init_from=AGENT, learning_rate=1e-9)
    before, after = (torch.load(path)["agent"] for path in (AGENT, "run/checkpoint.pt"))
    torch.testing.assert_close(after, before, atol=1e-6, rtol=0)


def test_every_agent_is_documented():
    assert {AGENT, *(ROOT / path for _, path in SMALL_AGENTS)} == set(ROOT.glob("agents/*.pt"))


@pytest.mark.parametrize(("name", "path"), SMALL_AGENTS)
def test_a_small_agent_ends_a_stored_curve_and_plays_well(name, path):
    script, path = importlib.import_module(name), ROOT / path
    checkpoint = script.load_checkpoint(path)
    env_id, seed = checkpoint["settings"]["env_id"], checkpoint["settings"]["seed"]
    curves = ROOT.glob(f"benchmark/results/*/{env_id}-ours-{seed}.csv")
    scores = [float(curve.read_text("utf-8").split(",")[-1]) for curve in curves]
    returns = checkpoint["recent_returns"]  # a score leaves out those before the last eighth
    assert any(pytest.approx(np.mean(returns[old:]), rel=1e-7) in scores for old in range(10))
    assert path.stat().st_size < 300_000
    assert (
        np.median(script.evaluate(script.Args(evaluate=path, eval_episodes=3)))
        > GOOD_SCORES[env_id]
    )

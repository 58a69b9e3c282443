import itertools
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import make_agent

import ppo_continuous_beta
import ppo_discrete
from benchmark import trial
from benchmark.peer import make_peer
from benchmark.speed import format_row
from benchmark.trial import Trial, run_trial, split_time


def test_time_is_split_at_the_rollouts_ends():
    clock, now = [], 0
    for rollout in range(6):
        for step in range(3):
            clock.append((now, now + 1))
            now += 1 + (2 if step < 2 else 100 if rollout < 2 else 13)
    expected = {"steps_per_second": 3 * 4 / 20, "environment": 3 / 20, "acting": 4 / 20, "update": 13 / 20}
    assert split_time(clock, num_steps=3, num_envs=4) == pytest.approx(expected)


def test_the_ratio_is_the_median_over_pairs():
    ours, peers = ([Trial(speed, 0, 0, 0, 0, 0) for speed in speeds] for speeds in ([10, 90, 30], [10, 10, 15]))
    assert "**2.00** (1.00 to 9.00)" in format_row("Ours", ours, peers)


def test_the_peer_has_the_same_network_batch_and_epochs(script):
    agent, args = make_agent(script, env_id=script.Args.env_id)
    peer = make_peer(script, args)
    assert (peer.n_envs, peer.n_steps, peer.batch_size, peer.n_epochs) == (2, 8, 8, 1)
    ours, theirs = (sum(value.numel() for value in network.parameters()) for network in (agent, peer.policy))
    assert ours - theirs == (64 if script is ppo_continuous_beta else 0)  # a second concentration, not a log spread


@pytest.mark.parametrize("kind", ["ours", "peer", "environment"])
def test_a_trial_times_each_step_of_a_real_run(kind, monkeypatch):
    """With a clock that ticks once a reading, a step and the gap after it take a tick each."""
    monkeypatch.setattr(trial, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    monkeypatch.setattr(ppo_discrete, "_vectorize", ppo_discrete._vectorize)  # the trial replaces it
    monkeypatch.setattr(sys, "argv", ["", kind, "ppo_discrete", "2", ".", "--num-steps", "8", "--plain"])
    trial.main()
    expected = {"steps_per_second": 4 / 2, "environment": 1 / 2, "acting": 7 / 16, "update": 1 / 16}
    assert json.loads(Path("steady.json").read_text()) == pytest.approx(expected)


def test_a_trial_runs_in_a_process_of_its_own():
    found = run_trial(
        "environment", "ppo_discrete", ["--env-id", "benchmark.slow_simulator:Slow-v0", "--num-steps", "2"], 1
    )
    assert found.peak_megabytes > 50

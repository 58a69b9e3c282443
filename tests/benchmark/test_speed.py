import sys
from math import inf
from pathlib import Path

import pytest

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")

from benchmark import BenchmarkError, scaling, speed, timing
from benchmark.timing import (
    Sighting,
    Trial,
    race_to_score,
    read_new_episodes,
    seconds_to_score,
    summarize,
    watch,
)


def test_steady_speed_leaves_out_the_warm_up_and_the_exit():
    steps_by_second = {50: [90], 60: [110, 195], 61: [], 65: [400], 70: [501], 99: []}
    sightings = [
        Sighting(at, [(step, 0) for step in steps], 160 - at)
        for at, steps in steps_by_second.items()
    ]
    assert summarize(sightings, batch_size=100) == Trial(400 / 10, 99, 110)
    with pytest.raises(BenchmarkError, match="too few iterations"):
        summarize(sightings[:3], batch_size=100)


def test_a_half_written_row_is_read_once_it_is_whole():
    table = Path("episodes.csv")
    table.write_text("global_step,episodic_return,episodic_length\n10,1.5,10\n20,2")
    first, offset = read_new_episodes(table, 0)
    table.write_text(table.read_text() + "5,10\n")
    assert (first, read_new_episodes(table, offset)[0]) == ([(10, 1.5)], [(20, 25)])


@pytest.mark.parametrize(
    ("batches", "limit", "seconds"),
    [
        ([[9] * 19, [9]], 99, 2),  # 19 episodes are not enough
        ([[0] * 20, [5] * 19, [5], [9]], 99, 3),
        ([[5] * 20 + [0] * 20], 99, 1),  # reached and lost again between two looks
        ([[0] * 20, [9] * 20], 1.5, inf),
        ([[4] * 40], 99, inf),
    ],
)
def test_a_score_is_reached_when_the_last_20_episodes_first_average_it(batches, limit, seconds):
    sightings = [
        Sighting(at, [(0, score) for score in batch], 0) for at, batch in enumerate(batches, 1)
    ]
    assert seconds_to_score(sightings, 5, limit) == seconds


def test_the_speed_ratio_is_the_median_over_pairs():
    ours, peers = ([Trial(rate, 0, 0) for rate in rates] for rates in ([10, 90, 30], [10, 10, 15]))
    assert timing.list_speed_cells(ours, peers)[0] == "**2.00** (1.00 to 9.00)"


def test_a_side_that_is_not_there_in_ten_times_the_others_time_is_reported_as_that():
    times = {
        "CartPole": [(2, 5, 8), (1, 2, 4), (3, inf, 3)],
        "Hopper": [(inf, 5, 5), (60, 5, 60), (5, 5, 10)],
    }
    assert speed.tabulate_races(times).splitlines()[2:] == [
        "| CartPole | 475 | 2.0; 1.0; 3.0 | 5.0; 2.0; not in 10x | 2.50 | 8.0; 4.0; 3.0 | 4.00 |",
        "| Hopper | 2,000 | not in 10x; 60.0; 5.0 | 5.0; 5.0; 5.0 | 0.1 or less "
        "| 5.0; 60.0; 10.0 | 1.00 |",
        "| Geometric mean |  |  |  | 0.50 |  | 2.00 |",
    ]
    table = speed.tabulate_races({"CartPole": [(inf, inf, 1), (1, 2, 2), (1, 2, 2)]})
    assert table.count("| none |") == 2


@pytest.mark.parametrize(
    ("outcomes", "limits"),
    [
        ([7, inf, 9], [100, 70, 70]),
        ([inf, 5, inf], [100, 100, 100]),
        ([inf, 5, 50, 200], [100, 100, 100, 500]),
    ],
)
def test_each_side_gets_ten_times_the_others_time_and_no_setting(outcomes, limits, monkeypatch):
    calls = []
    monkeypatch.setattr(
        speed, "race_to_score", lambda *given: calls.append(given) or outcomes[len(calls) - 1]
    )
    speed.race("Acrobot", 2, "cpu", max_seconds=100)
    assert [limit for *_, limit in calls] == limits
    flags = ["--env-id", "Acrobot-v1", "--seed", "2", "--device", "cpu"]
    assert [call[:2] for call in calls[:3]] == [
        (["ppo_discrete", *flags], -100),
        (["benchmark.peer", "defaults", *flags], -100),
        (["benchmark.zoo", *flags], -100),
    ]


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot hold a process to one core")
def test_breakout_races_the_zoo_alone_in_a_table_of_its_own(monkeypatch, capsys):
    seconds = {"ppo_atari": 10, "benchmark.zoo": 70}
    monkeypatch.setattr(speed, "race_to_score", lambda command, *_: seconds[command[0]])
    assert speed.main(("atari",), seeds=(4, 5)) == 0
    assert "| Breakout | 30 | 10.0; 10.0 | 70.0; 70.0 | 7.00 |" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot hold a process to one core")
@pytest.mark.parametrize(
    "program", [["ppo_discrete"], *speed.PEERS.values()], ids=["ours", *speed.PEERS]
)
def test_a_real_run_is_followed_to_an_easy_score(program):
    command = [*program, "--env-id", "CartPole-v1", "--device", "cpu"]
    assert race_to_score(command, 10, limit=inf) < inf


@pytest.mark.parametrize(
    "script", ["ppo_discrete", "benchmark.peer ppo_discrete"], ids=["ours", "peer"]
)
def test_a_trial_measures_a_real_process(script):
    flags = "--env-id benchmark.scaling:Slow-v0 --num-minibatches 1 --update-epochs 1 --device cpu"
    assert timing.Workload(script, flags, 1, 128, iterations=3).time().peak_megabytes > 100


@pytest.fixture
def timed(monkeypatch):
    """The workloads in the order of their trials. Being ours doubles the speed, as workers do."""
    workloads = []

    def time(workload, **_):
        workloads.append(workload)
        return Trial(
            (1 if "peer" in workload.script else 2) * (2 if "workers" in workload.flags else 1),
            5,
            300,
        )

    monkeypatch.setattr(timing.Workload, "time", time)
    return workloads


def test_the_sides_take_turns_with_the_peer_at_its_fastest(timed, monkeypatch):
    monkeypatch.setattr(speed, "time_environment", lambda _: 9)
    rows = [
        line[2:-2].split(" | ")[:3]
        for line in speed.tabulate_speeds("Breakout", "cuda", pairs=3).splitlines()
    ]
    assert rows[2] == ["Stable-Baselines3, `--num-threads 1 --env-backend workers`", "", "2"]
    assert rows[6] == ["Ours, `--compile`", "**1.00** (1.00 to 1.00)", "2"]
    assert rows[9] == ["Environment alone, `--env-backend native`", "", "9"]
    assert [workload.script for workload in timed[-15:]] == [
        "benchmark.peer ppo_atari",
        *["ppo_atari"] * 4,
    ] * 3


def test_scaling_sets_ten_times_the_environments_and_workers_beside_the_plain_run(timed, capsys):
    assert scaling.main(tasks=("CartPole",)) == 0
    assert [workload.num_envs for workload in timed[:2]] == [4, 40]
    assert (
        capsys.readouterr().out.count("| `--env-backend workers` | **2.00** (2.00 to 2.00) |") == 2
    )


def test_the_environment_alone_can_be_stepped():
    assert (
        speed.time_environment(
            timing.Workload("ppo_discrete", "--env-id CartPole-v1", 2, 64, iterations=1)
        )
        < inf
    )


def test_a_command_that_fails_is_shown_with_its_output():
    with pytest.raises(BenchmarkError, match="No module named missing"):
        list(watch(["missing"], {}))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pairs": 2}, "--pairs"),
        ({"tables": ("equal-settings",), "tasks": ("Hopper",)}, "Hopper is in none"),
    ],
)
def test_a_request_that_would_measure_nothing_useful_is_refused(settings, cause):
    with pytest.raises(BenchmarkError, match=cause):
        speed.main(**settings)

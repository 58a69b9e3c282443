"""Each finding is provoked by a real run."""

import importlib
import re
import shutil
from pathlib import Path

import pytest
import tyro
from helpers import ROOT, import_edited, train_tiny

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")

import ppo_atari
import ppo_continuous_beta
import ppo_discrete
from benchmark import BenchmarkError, diagnose, report
from benchmark.findings import FINDINGS
from benchmark.playing import Habits, find_habits
from benchmark.provenance import list_jobs
from benchmark.results import STORED, read_results
from benchmark.suites import SUITES, read_suite

SHORT = dict(num_envs=4, num_steps=64, total_timesteps=5120, update_epochs=4, cuda=False)


def find(capsys, *words):
    """The findings' titles, and all that was printed."""
    capsys.readouterr()
    status = tyro.cli(diagnose.main, args=list(map(str, words)))
    output = capsys.readouterr().out
    titles = [title for title in FINDINGS if f"\n{title}.\n" in output]
    assert status == bool(titles)
    return titles, " ".join(output.split())


def train(script=ppo_discrete, flaw="", **settings):
    task = {"env_id": "flawed_envs:Corridor-v0", "env_kwargs": {"flaw": flaw}}
    task = {} if "env_id" in settings else task
    script.train(script.Args(**SHORT | task | settings, run_dir=Path("run")))


def test_a_healthy_run_gets_both_scores_a_picture_and_no_finding(capsys):
    train()
    before = set(Path("run").iterdir())
    titles, output = find(capsys, "run/checkpoint.pt")
    agent, chance = map(float, re.findall(r"scores (\S+)", output))
    assert not titles and agent > 8.5 and 3 < chance < 7
    assert set(Path("run").iterdir()) - before == {Path("run/diagnosis.png")}


TINY = {"total_timesteps": 256}
CASES = {
    "luck": ({"flaw": "luck"}, "It is no better than random", "--total-timesteps"),
    "blind": ({"flaw": "luck"}, "The critic explains nothing", "--vf-coef"),
    "no pay": ({"flaw": "no pay", **TINY}, "It was never rewarded", "recipes/curiosity.diff"),
    "only a cost": (
        {"env_id": "MountainCar-v0", "total_timesteps": 1024},
        "It was never rewarded",
        "scored -200",
    ),
    "collapse": ({"env_id": "flawed_envs:Fading-v0"}, "The policy collapsed", "best.pt"),
    "frozen": (
        {
            "env_id": "flawed_envs:Lure-v0",
            "env_kwargs": {"length": 20},  # too long for luck to find the prize
            "learning_rate": 0.01,
            "ent_coef": 0.0,
            "total_timesteps": 10240,
        },
        "It stopped exploring",
        "--ent-coef",
    ),
    "large": (
        {"env_id": "CartPole-v1", "learning_rate": 0.1, "clip_coef": 100.0, "update_epochs": 10},
        "The steps are too large",
        "--target-kl",
    ),
    "small": (
        {"learning_rate": 1e-6, "total_timesteps": 1024},
        "The steps are too small",
        "Raise --learning-rate",
    ),
    "long": (
        {"env_kwargs": {"length": 100}, **TINY},
        "Episodes outlast the budget",
        "100 steps, and each of the 4 environments got 64",
    ),
    "mask": (
        {"env_id": "recipes.tasks:JobShop-v0", "total_timesteps": 1024},
        "The action mask is ignored",
        "masks.diff",
    ),
    "default": (
        {"flaw": "default", **TINY},
        "Copies of the environment share state",
        "changes place",
    ),
    "class": ({"flaw": "class", **TINY}, "Copies of the environment share state", "for_all"),
    "global": ({"flaw": "global", **TINY}, "Copies of the environment share state", "a global"),
    "unseeded": ({"flaw": "unseeded", **TINY}, "The environment ignores its seed", "super().reset"),
    "np.random": (
        {"flaw": "np.random", **TINY},
        "The environment ignores its seed",
        "self.np_random",
    ),
}


def test_every_finding_has_a_case():
    assert {title for _, title, _ in CASES.values()} == FINDINGS.keys()


@pytest.mark.parametrize("case", CASES)
def test_a_finding_is_provoked_and_says_what_to_try(case, capsys):
    settings, title, advice = CASES[case]
    train(**settings)
    titles, output = find(capsys, "run", "--max-steps", 400)
    assert title in titles and advice in output
    assert not set(titles) & set(list(FINDINGS)[:4]) - {title}  # the task has no other flaw


@pytest.mark.slow
def test_an_agent_that_learns_only_to_save_fuel_was_never_rewarded(capsys):
    args = ppo_continuous_beta.Args(
        "MountainCarContinuous-v0", total_timesteps=200_000, run_dir="run"
    )
    ppo_continuous_beta.train(args)
    titles, output = find(capsys, "run")
    assert "It was never rewarded" in titles and "recipes/repeat.diff" in output


@pytest.mark.parametrize("script", [ppo_atari, ppo_continuous_beta], ids=lambda one: one.SCRIPT)
def test_the_other_scripts_runs_are_played_too(script, capsys):
    train_tiny(script)
    titles, output = find(capsys, "run", "--out", "pictures/a $b$.svg")
    assert "A random policy scores" in output and Path("pictures/a $b$.svg").exists()
    assert "Copies of the environment share state" not in titles


def test_a_simulators_own_objects_are_not_shared_state():
    pytest.importorskip("Box2D")
    habits = find_habits(ppo_discrete, ppo_discrete.Args("LunarLander-v3"))
    assert habits == Habits(shared=[], is_disturbed=False, repeats=True)


def test_a_copys_run_needs_the_copy(capsys):
    mine = import_edited(
        ppo_discrete, ("    norm_adv: bool", "    mine: int = 1\n    norm_adv: bool")
    )
    train(mine, **TINY)
    with pytest.raises(BenchmarkError, match="setting mine: give its own copy as --script"):
        find(capsys, "run")
    assert "The saved agent scores" in find(capsys, "run", "--script", "mine.py")[1]


def test_a_simulator_that_starts_only_once_is_still_played(capsys, monkeypatch):
    monkeypatch.setattr("flawed_envs.Corridor.starts", 0)
    train(flaw="starts once", num_envs=1, **TINY)
    monkeypatch.setattr("flawed_envs.Corridor.starts", 0)  # as in a new process
    output = find(capsys, "run")[1]
    assert "its copies are unchecked" in output and "The saved agent scores" in output


def test_a_run_of_the_first_release_with_or_without_its_curves(capsys):
    shutil.copytree(ROOT / "tests/released/ppo_discrete.shifted", "run")
    assert "has no curves" not in find(capsys, "run")[1]
    next(Path("run").glob("events.*")).unlink()
    assert "has no curves" in find(capsys, "run")[1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run/best.pt", "not a run's folder"),
        ("run --out notes.txt", "--out must"),
        ("run --max-steps 0", "above 0"),
    ],
)
def test_a_mistake_gets_a_sentence(words, cause, capsys):
    train(**TINY)
    with pytest.raises(BenchmarkError, match=cause):
        find(capsys, *words.split())


PASSING = {
    f"{suite}-{task.env_id}": task
    for suite in ("quick", "classic", "continuous")
    for task in read_suite(SUITES, suite)
    if report.judge(task, read_results(STORED / suite, list_jobs(task))) == "pass"
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PASSING)
def test_a_passing_task_provokes_nothing(name, capsys):
    script = importlib.import_module(PASSING[name].script)
    script.train(script.parse_args([*list_jobs(PASSING[name])[0].flags, "--run-dir=run"]))
    titles, output = find(capsys, "run")
    assert not titles, output

"""Keeps the stored reports and the docs in step with the stored results."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")

from benchmark import report
from benchmark.pages import format_number
from benchmark.provenance import list_jobs
from benchmark.results import STORED, read_results
from benchmark.suites import SUITES, read_suite


def read_stored(suite, sides=(False, True)):
    tasks = read_suite(SUITES, suite)
    jobs = [job for task in tasks for peer in sides for job in list_jobs(task, peer)]
    return jobs, read_results(STORED / suite, jobs)


@pytest.mark.parametrize("suite", ["quick", "classic", "continuous", "atari"])
def test_the_stored_results_are_whole(suite):
    jobs, results = read_stored(suite)
    assert [result.finished for result in results] == [True] * len(jobs)


@pytest.mark.parametrize("suite", ["quick", "classic", "continuous", "atari"])
def test_the_stored_results_are_current(suite):
    _, results = read_stored(suite, [False])
    assert not any(result.stale for result in results)
    assert all("probe" in result.notes for result in results)  # or any refactor makes them stale


@pytest.mark.parametrize("suite", ["classic", "continuous"])
def test_the_peers_stored_results_are_current(suite):
    assert not any(result.stale for result in read_stored(suite, [True])[1])


@pytest.mark.parametrize("suite", ["quick", "classic", "continuous", "atari"])
def test_the_stored_report_follows_from_the_stored_results(suite):
    for task in read_suite(SUITES, suite):
        script = importlib.import_module(task.script)
        assert (
            script.resolve_args(script.parse_args(list_jobs(task)[0].flags)).env_id == task.env_id
        )
    report.main(suite, out=Path())
    assert Path(suite, "README.md").read_text("utf-8") == (STORED / suite / "README.md").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(("release", "score"), [("first", "500"), ("second", "500")])
def test_a_result_stored_by_an_earlier_release_opens_as_stale(release, score, capsys):
    task = 'script = "ppo_discrete"\nsteps = 500_000\nseeds = [1]\ntarget = 475'
    Path("suite.toml").write_text(f"[{release}.CartPole-v1]\n{task}")
    assert (
        report.main(release, Path(__file__).with_name("released"), suite_file=Path("suite.toml"))
        == 1
    )
    assert re.search(
        rf"\| 499,712 \| {score} \|.*\| stale, met the target \|", capsys.readouterr().out
    )


def test_the_readmes_table_follows_from_the_stored_results():
    readme = (ROOT / "README.md").read_text("utf-8")
    for suite in ("atari", "classic", "continuous"):
        for task in read_suite(SUITES, suite):
            results = read_results(STORED / suite, list_jobs(task))
            name = re.sub(r".*Fast|NoFrameskip|-v\d", "", task.env_id)
            score = format_number(np.mean(report.list_scores(results)))
            row = f"| {score} | {task.target:,} | {report.judge(task, results)} |"
            assert re.search(rf"\| {name}, \w+ {re.escape(row)}", readme), (name, row)


def test_the_ablation_table_follows_from_the_stored_runs():
    stored = ROOT / "benchmark/results/ablations"
    page = (ROOT / "docs/ablations.md").read_text("utf-8")
    pooled = (stored / "README.md").read_text("utf-8").split("## All tasks")[1]
    verdicts = dict(re.findall(r"^\| ([\w ]+) \| 9 of 9 \|.*\| ([\w ]+) \|$", pooled, re.MULTILINE))
    assert len(verdicts) == 9

    def read_scores(prefix):
        return np.array(
            [
                float(path.read_text("utf-8").split(",")[-1])
                for path in stored.glob(f"results/{prefix}-*")
            ]
        )

    for name, verdict in verdicts.items():
        scaled = [
            (read_scores(f"{task}-{name.replace(' ', '_')}").mean() - chance)
            / (read_scores(task).max() - chance)
            for task, chance in {"HalfCheetah-v5": -278, "Hopper-v5": 19, "Walker2d-v5": 2}.items()
        ]
        row = " | ".join([name, *(f"{score:.2f}" for score in [*scaled, np.mean(scaled)])])
        assert re.search(rf"\| {re.escape(row)} \|[^|]*\| {verdict} \|", page), row

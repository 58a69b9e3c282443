from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("matplotlib")

from benchmark import report
from benchmark.references import read_overlays, read_published
from benchmark.results import STORED, Result, last_100_curve, write_result
from benchmark.suites import SUITES, BenchmarkError, Job, read_suite

SUITE = '[mini.CartPole-v1]\nscript = "ppo_discrete"\nsteps = 1000\nseeds = [1, 2]\nbar = 10\n'
CURVE = "step,mean_return,std_return,runs\n100,1.5,0.5,3\n200,2.5,0,3\n"


def read_task(text=SUITE):
    Path("suite.toml").write_text(text)
    return read_suite(Path("suite.toml"), "mini")[0]


def test_the_curve_is_the_mean_of_the_last_100_episodes():
    steps = np.arange(11, 301)
    curve = dict(last_100_curve(np.c_[steps, steps], steps=1000, reached=255).tolist())
    assert list(curve) == [*range(20, 251, 10), 255]
    assert (curve[20], curve[200], curve[255]) == (15.5, 150.5, 205.5)


@pytest.mark.parametrize(
    ("scores", "notes", "verdict"),
    [
        ([5, 15], {}, "pass"),
        ([5, 14.9], {}, "miss"),
        ([99], {}, "partial"),
        ([99, 99], {"status": "partial"}, "partial"),
        ([99, 99], {"command": "other flags"}, "not run"),
    ],
)
def test_verdict_and_exit_status(scores, notes, verdict):
    for seed, score in enumerate(scores, 1):
        job = Job(read_task(), seed)
        result = Result({"command": job.command, "status": "finished"} | notes, np.array([[500, 50], [1000, score]]))
        write_result(Path("mini"), job, result)
    assert report.main("mini", Path(), Path("out"), suite_file=Path("suite.toml")) == (verdict != "pass")
    assert f"| {verdict} |" in Path("out/mini/README.md").read_text("utf-8")
    assert Path("out/mini/CartPole-v1.png").exists() == (verdict != "not run")


@pytest.mark.parametrize(
    ("old", "new"), [("seeds", "seed"), ("[1, 2]", "[1, 1]"), ("1000", '"1k"'), ("ppo_", "dqn_"), ("= 10\n", "=\n")]
)
def test_a_mistake_in_a_suite_file_is_named(old, new):
    with pytest.raises(BenchmarkError, match="suite.toml"):
        read_task(SUITE.replace(old, new))


def test_references_match_other_versions_of_a_task():
    Path("source").mkdir()
    Path("source/CartPole-v0.csv").write_bytes((CURVE + ",,,\n").replace("\n", "\r\n").encode("utf-8-sig"))
    [overlay] = read_overlays(read_task(), Path())
    assert (overlay.label, overlay.curve.tolist()) == ("source/CartPole-v0", [[100, 1.5, 0.5], [200, 2.5, 0]])
    assert read_published(read_task())[0].label == "CleanRL, CartPole-v1, last-100, 3 seeds"


@pytest.mark.parametrize(
    "text", ["", CURVE.replace(",", ";"), CURVE.replace("1.5", "1,5"), CURVE.replace("1.5", "nan")]
)
def test_an_unreadable_overlay_is_named(text):
    Path("CartPole-v1.csv").write_text(text)
    with pytest.raises(BenchmarkError, match="CartPole-v1.csv"):
        read_overlays(read_task(), Path())


@pytest.mark.parametrize("suite", ["quick", "classic", "continuous", "atari"])
def test_the_stored_report_follows_from_the_stored_results(suite):
    for task in read_suite(SUITES, suite):
        script = __import__(task.script)
        assert script.resolve_args(script.parse_args(Job(task, 1).flags)).env_id == task.env_id
    report.main(suite, out=Path())
    assert Path(suite, "README.md").read_text("utf-8") == (STORED / suite / "README.md").read_text("utf-8")

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")

from benchmark import report
from benchmark._code import hash_job
from benchmark.references import read_curve, read_overlays, read_published
from benchmark.results import STORED, Result, last_100_curve, read_result, write_result
from benchmark.suites import SUITES, BenchmarkError, Job, read_suite

SUITE = '[mini.CartPole-v1]\nscript = "ppo_discrete"\nsteps = 1000\nseeds = [1, 2]\nbar = 10\n'
CURVE = "step,mean_return,std_return,runs\n100,1.5,0.5,3\n200,2.5,0,3\n"


def read_task(text=SUITE):
    Path("suite.toml").write_text(text)
    return read_suite(Path("suite.toml"), "mini")[0]


def store(scores, task=None, **notes):
    for seed, score in enumerate(scores, 1):
        job = Job(task or read_task(), seed)
        curve = np.empty((0, 2)) if score is None else np.array([[500, 50], [1000, score]])
        write_result(Path("mini"), job, Result({"command": job.command, "status": "finished"} | notes, curve))


def draw(**settings):
    """The exit status, and the task's row of the table."""
    status = report.main("mini", Path(), Path("out"), suite_file=Path("suite.toml"), **settings)
    return status, next(line for line in Path("out/mini/README.md").read_text("utf-8").splitlines() if "Cart" in line)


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
        ([None, None], {}, "no finished episode"),
        ([99, None], {}, "no finished episode"),
        ([None, None], {"status": "partial"}, "partial"),
    ],
)
def test_verdict_and_exit_status(scores, notes, verdict):
    store(scores, **notes)
    status, row = draw()
    assert (status, row.split(" | ")[8]) == (verdict != "pass", verdict)
    assert Path("out/mini/CartPole-v1.png").exists() == (verdict != "not run" and any(scores))


def test_a_miss_is_shown_with_its_interval():
    store([4, 6])
    assert "| 5.0 ± 1.0 | -7.7 to 17.7 |" in draw()[1]  # t is 12.706 at one degree of freedom


def test_the_report_marks_results_by_their_code():
    Path("mine.py").write_text("gamma = 0.99\n")
    task = read_task(SUITE.replace("ppo_discrete", "mine.py"))
    code = hash_job(Job(task, 1))
    store([1, 2], task, code=code, device="cuda", precision="bfloat16", backend="native")
    assert draw()[1].endswith("| current |")
    assert f"| {code}: current | cuda | bfloat16 | native |" in Path("out/mini/README.md").read_text("utf-8")
    store([1], task, code=f"0123456789ab; {code}")
    assert draw()[1].endswith("| **changed between pieces** (1 of 2), current (1 of 2) |")
    store([1], task, code=f"not recorded; {code}")
    assert draw()[1].endswith("| not recorded (1 of 2), current (1 of 2) |")
    store([1], task, code=code)
    Path("mine.py").write_text("gamma = 0.9\n")
    assert draw()[1].endswith("| **changed since** |")


def test_a_result_stored_without_a_hash_opens_and_is_marked():
    Path("mini").mkdir()
    Path("mini/CartPole-v1-ours-1.csv").write_text(
        "# command: python -m ppo_discrete --env-id CartPole-v1 --total-timesteps 1000 --seed 1\n"
        "# commit: ee1c62d\n# packages: python 3.11.7, torch 2.13.0+cpu\n# hardware: AMD EPYC, 2 cores, no GPU\n"
        "# status: finished\nstep,mean_return\n500,20.000\n1000,30.500\n"
    )
    read_task(SUITE.replace("[1, 2]", "[1]"))
    row = "| CartPole-v1 | 1,000 | 1 of 1 | 30.5 | one seed | 30.5 | not run | 10 | pass | not recorded |"
    assert draw() == (0, row)


@pytest.mark.parametrize(
    ("notes", "curve", "kept"),
    [
        ({}, [[10, 1], [20, 2], [30, 4], [40, 5]], False),
        ({"code": "a; b"}, [[10, 1], [20, 2], [30, 4]], False),
        ({"command": "other flags"}, [[10, 1], [20, 2], [30, 4]], True),
        ({"code": "b"}, [[10, 1], [20, 2], [30, 4]], True),
        ({}, [[10, 7], [20, 2], [30, 4]], True),
        ({}, [[10, 1], [20, 2]], True),
        ({}, [], True),
    ],
)
def test_only_a_later_piece_of_the_same_run_overwrites_a_result(notes, curve, kept):
    job = Job(read_task(), 1)
    first = {"command": job.command, "code": "a", "status": "partial"}
    write_result(Path("mini"), job, Result(first, np.array([[10, 1], [20, 2], [25, 3]])))
    before = Path("mini/CartPole-v1-ours-1.csv").read_text()
    write_result(Path("mini"), job, Result(first | notes, np.array(curve).reshape(-1, 2)))
    assert [path.read_text() for path in Path("mini").glob("replaced/*")] == [before] * kept
    assert "command" in notes or read_result(Path("mini"), job).curve.tolist() == curve


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seeds", "seed", "seed is not one of"),
        ("[1, 2]", "[1, 1]", "different"),
        ("[1, 2]", "[-1]", "from 0"),
        ("1000", '"1k"', "whole numbers"),
        ("1000", "1000.5", "whole numbers"),
        ("ppo_", "dqn_", "script must"),
        ("= 10\n", "=\n", "line 5"),
        ("bar = 10", "", "target is missing"),
        ("bar = 10", "target = nan", "target must"),
        ("bar", "target = 1\nbar", "only one"),
        ("bar", 'flags = """--env-kwargs \'{\n}\'"""\nbar', "line break"),
        ("bar", r'flags = "--gamma\u00a00.9"' + "\nbar", "special space"),
        ("bar", "schedule = 512\nbar", "never reach"),
        *(
            ("bar", f'flags = "--gamma 0.9 {flags}"\nbar', "flags cannot hold")
            for flags in ["--total-timesteps 1024", "--total_timesteps=1024", "--seed 7", "--stop-at 1", "--env-id A"]
            + ["--resume run", "--run-dir run", "--evaluate best.pt", "-h"]
        ),
    ],
)
def test_a_mistake_in_a_suite_file_is_named(old, new, cause):
    with pytest.raises(BenchmarkError, match=f"suite.toml.*{cause}"):
        read_task(SUITE.replace(old, new))


@pytest.mark.parametrize(("old", "new"), [("1000", "1e3"), ("bar", "target")])
def test_other_spellings_in_a_suite_file_give_the_same_job(old, new):
    task = read_task(SUITE.replace(old, new))
    assert (task, Job(task, 1).command) == (read_task(), Job(read_task(), 1).command)


def test_tasks_that_would_share_files_are_refused():
    with pytest.raises(BenchmarkError, match="overwrite each other"):
        read_task(SUITE + SUITE.replace("CartPole", "cartpole"))


def test_references_match_other_versions_of_a_task():
    Path("source").mkdir()
    Path("source/CartPole-v0.csv").write_bytes((CURVE + ",,,\n").replace("\n", "\r\n").encode("utf-8-sig"))
    [overlay] = read_overlays(read_task(), Path())
    assert (overlay.label, overlay.curve.tolist()) == ("source/CartPole-v0", [[100, 1.5, 0.5], [200, 2.5, 0]])
    assert read_published(read_task())[0].label == "CleanRL, CartPole-v1, last-100, 3 seeds"


def test_an_overlay_is_drawn_whatever_its_case_or_else_named(capsys):
    store([1, 2])
    Path("theirs").mkdir()
    for name in ("cartpole-V1.CSV", "CartPol-v1.csv", "CartPole-v1.xlsx"):
        Path("theirs", name).write_text(CURVE)
    assert [overlay.label for overlay in read_overlays(read_task(), Path("theirs"))] == ["cartpole-V1"]
    draw(overlay=Path("theirs"))
    assert [Path(line).name for line in capsys.readouterr().err.splitlines()[1:]] == [
        "CartPol-v1.csv",
        "CartPole-v1.xlsx",
    ]


@pytest.mark.parametrize(
    "text",
    [
        CURVE.replace(",", ";"),
        CURVE.replace(",", "\t"),
        CURVE.replace(",", ";").replace(".", ","),
        CURVE.replace(",0,", ",,"),
        CURVE.replace("100", "1e2"),
        "My runs, May\n\n" + CURVE,
    ],
)
def test_an_overlay_as_a_spreadsheet_saves_it(text):
    Path("CartPole-v1.csv").write_text(text)
    assert read_curve(Path("CartPole-v1.csv")).tolist() == [[100, 1.5, 0.5], [200, 2.5, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "header"),
        (CURVE.replace("1.5", "1,5"), "line 2 has 5 cells"),
        (CURVE.replace("1.5", "nan"), "line 2: mean_return"),
        (CURVE.replace("2.5", ""), "line 3: mean_return"),
        (CURVE.replace("1.5", '"1,500"'), "thousands"),
        (CURVE.replace("100", "100.000"), "thousands"),
    ],
)
def test_an_unreadable_overlay_is_named(text, cause):
    Path("CartPole-v1.csv").write_text(text)
    with pytest.raises(BenchmarkError, match=f"CartPole-v1.csv.*{cause}"):
        read_overlays(read_task(), Path())


@pytest.mark.parametrize("suite", ["quick", "classic", "continuous", "atari"])
def test_the_stored_report_follows_from_the_stored_results(suite):
    for task in read_suite(SUITES, suite):
        script = __import__(task.script)
        assert script.resolve_args(script.parse_args(Job(task, 1).flags)).env_id == task.env_id
    report.main(suite, out=Path())
    assert Path(suite, "README.md").read_text("utf-8") == (STORED / suite / "README.md").read_text("utf-8")

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")

from benchmark import BenchmarkError, pages, report
from benchmark.provenance import list_jobs
from benchmark.report import Reference, read_overlays, read_published
from benchmark.results import WINDOW, Result, last_100_curve, read_results, write_result
from benchmark.suites import read_suite

SUITE = '[mini.CartPole-v1]\nscript = "ppo_discrete"\nsteps = 1000\nseeds = [1, 2]\ntarget = 10\n'
CURVE = "step,mean_return,std_return,runs\n100,1.5,0.5,3\n200,2.5,0,3\n"


def read_task(text=SUITE):
    Path("suite.toml").write_text(text)
    return read_suite(Path("suite.toml"), "mini")[0]


def read_curve(text):
    path = Path("CartPole-v1.csv")
    path.write_text(text)
    return read_overlays("CartPole-v1", [path], Path())[path].curve


def store(scores, **notes):
    for job, score in zip(list_jobs(read_task()), scores, strict=False):
        curve = np.empty((0, 2)) if score is None else np.array([[500, 50], [1000, score]])
        usual = {"command": job.command, "code": job.code, "window": WINDOW, "status": "finished"}
        write_result(Path("mini"), job, Result(usual | notes, curve))


def draw(**settings):
    """The exit status, and the task's row of the table."""
    status = report.main("mini", Path(), Path("out"), suite_file=Path("suite.toml"), **settings)
    return status, next(
        line
        for line in Path("out/mini/README.md").read_text("utf-8").splitlines()
        if "Cart" in line
    )


def test_the_curve_is_the_mean_of_the_last_100_episodes():
    steps = np.arange(11, 301)
    curve = dict(last_100_curve(np.c_[steps, steps], steps=1000, reached=255).tolist())
    assert list(curve) == [*range(20, 251, 10), 255]
    assert (curve[20], curve[200], curve[255]) == (15.5, 150.5, 205.5)


@pytest.mark.parametrize("late", [500, 9])
def test_a_short_runs_score_describes_its_end(late):
    steps = np.arange(500, 40_001, 500)
    returns = np.where(steps < 35_000, 250, late)
    assert last_100_curve(np.c_[steps, returns], 40_000, 40_000)[-1, 1] == late


@pytest.mark.parametrize(
    ("scores", "notes", "verdict"),
    [
        ([5, 15], {}, "pass"),
        ([5, 14.9], {}, "miss"),
        ([10, 9.9999], {}, "miss"),
        ([99, 99], {"code": "other"}, "stale, met the target"),
        ([5, 5], {"code": "other"}, "stale, missed the target"),
        ([99, 99], {"window": "other"}, "stale, met the target"),
        ([99], {}, "partial"),
        ([99, 99], {"status": "partial"}, "partial"),
        ([99, 99], {"command": "other flags"}, "not run"),
        ([None, None], {}, "no finished episode"),
        ([99, None], {}, "no finished episode"),
        ([None, None], {"status": "partial"}, "partial"),
    ],
)
def test_only_finished_current_results_at_the_target_pass(scores, notes, verdict):
    store(scores, **notes)
    status, row = draw()
    assert (status, row[:-2].split(" | ")[-1]) == (verdict != "pass", verdict)
    assert Path("out/mini/CartPole-v1.png").exists() == (verdict != "not run" and any(scores))


def test_a_score_is_shown_with_its_spread_and_interval_in_significant_digits():
    store([0.0004, 0.0006])
    assert "| 0.0005 ± 0.0001 |" in draw()[1]
    # t is 12.706.
    assert "| -0.0007706 to 0.001771 |" in Path("out/mini/README.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("env_id", "ours", "theirs", "share"),
    [
        ("Hopper-v5", [0, 100, 300], [200, 300, 300], "50%"),  # lags, and catches up
        (
            "MountainCar-v0",
            [-200, -150, -100],
            [-100, -100, -100],
            "50%",
        ),  # a random policy scores -200
    ],
)
def test_the_share_covers_the_milestones_that_the_run_reached(env_id, ours, theirs, share):
    result = Result({}, np.c_[[100, 200, 300], ours])
    line = Reference("Line", np.c_[[50, 100, 200, 300, 400], [999, *theirs, 999]])
    final_only = Reference("Dot", np.array([[300, 5]]))
    assert report.format_shares(env_id, [result], [line, final_only]) == f"{share} of Line"


def test_milestones_are_a_line_a_lone_figure_is_a_dot_and_stale_curves_say_so(monkeypatch):
    figures = []
    monkeypatch.setattr(pages.Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    ours = Result({"status": "finished"}, np.array([[1, 1], [500_000, 2]]), stale=True)
    report.plot_task(
        read_task(SUITE.replace("1000", "5e5")), [ours], [], read_published("CartPole-v1"), Path()
    )
    styles = {line.get_label(): line.get_linestyle() for line in figures[0].axes[0].lines}
    assert (styles["Ours, 1 seed, stale"], styles["SB3 Zoo (v1)"], styles["CleanRL (v1)"]) == (
        "-",
        "--",
        "None",
    )


@pytest.mark.parametrize(
    ("notes", "curve", "kept"),
    [
        ({}, [[10, 1], [20, 2], [30, 4], [40, 5]], False),
        ({"command": "other flags"}, [[10, 1], [20, 2], [30, 4]], True),
        ({"code": "b"}, [[10, 1], [20, 2], [30, 4]], True),
        ({}, [[10, 7], [20, 2], [30, 4]], True),
        ({}, [[10, 1], [20, 2]], True),
        ({}, [], True),
    ],
)
def test_only_a_later_piece_of_the_same_run_overwrites_a_result(notes, curve, kept):
    job = list_jobs(read_task())[0]
    first = {"command": job.command, "code": "a", "status": "partial"}
    write_result(Path("mini"), job, Result(first, np.array([[10, 1], [20, 2], [25, 3]])))
    before = Path("mini/CartPole-v1-ours-1.csv").read_text()
    write_result(Path("mini"), job, Result(first | notes, np.array(curve).reshape(-1, 2)))
    assert [path.read_text() for path in Path("mini").glob("replaced/*")] == [before] * kept
    assert "command" in notes or read_results(Path("mini"), [job])[0].curve.tolist() == curve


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
        ("target = 10", "", "target is missing"),
        ("target = 10", "target = nan", "target must"),
        ("target", 'flags = """--env-kwargs \'{\n}\'"""\ntarget', "line break"),
        ("target", r'flags = "--gamma\u00a00.9"' + "\ntarget", "special space"),
        ("target", "schedule = 512\ntarget", "never reach"),
        *(
            ("target", f'flags = "--gamma 0.9 {flags}"\ntarget', "flags cannot hold")
            for flags in [
                "--total-timesteps 1024",
                "--total_timesteps=1024",
                "--seed 7",
                "--stop-at 1",
                "--env-id A",
            ]
            + ["--resume run", "--run-dir run", "--evaluate best.pt", "-h"]
        ),
    ],
)
def test_a_mistake_in_a_suite_file_is_named(old, new, cause):
    with pytest.raises(BenchmarkError, match=f"suite.toml.*{cause}"):
        read_task(SUITE.replace(old, new))


def test_steps_may_be_written_with_an_exponent():
    assert (
        list_jobs(read_task(SUITE.replace("1000", "1e3")))[0].command
        == list_jobs(read_task())[0].command
    )


def test_tasks_that_would_share_files_are_refused():
    with pytest.raises(BenchmarkError, match="overwrite each other"):
        read_task(SUITE + SUITE.replace("CartPole", "cartpole"))


def test_references_match_other_versions_of_a_task():
    Path("source").mkdir()
    Path("source/CartPole-v0.csv").write_bytes(
        (CURVE + ",,,\n").replace("\n", "\r\n").encode("utf-8-sig")
    )
    [overlay] = read_overlays("CartPole-v1", [Path("source/CartPole-v0.csv")], Path()).values()
    assert (overlay.label, overlay.curve.tolist()) == (
        "source/CartPole-v0",
        [[100, 1.5, 0.5], [200, 2.5, 0]],
    )
    assert read_published("Hopper-v5")[0].label == "CleanRL (v4)"


def test_an_overlay_is_drawn_whatever_its_case_or_else_named(capsys):
    store([1, 2])
    Path("theirs").mkdir()
    for name in ("cartpole-V1.CSV", "CartPol-v1.csv", "CartPole-v1.xlsx"):
        Path("theirs", name).write_text(CURVE)
    draw(overlay=Path("theirs"))
    assert [Path(line).name for line in capsys.readouterr().err.splitlines()] == [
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
def test_an_overlay_is_read_as_a_spreadsheet_saves_it(text):
    assert read_curve(text).tolist() == [[100, 1.5, 0.5], [200, 2.5, 0]]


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
    with pytest.raises(BenchmarkError, match=f"CartPole-v1.csv.*{cause}"):
        read_curve(text)

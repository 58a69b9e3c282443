import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")
pytest.importorskip("submitit")

import submitit

import ppo_discrete
from benchmark import ROOT, BenchmarkError, compare, provenance, results, run, runner
from benchmark.provenance import list_jobs
from benchmark.results import read_results
from benchmark.runner import RunOptions, Workplace, execute
from benchmark.suites import read_suite

SUITE = """
[mini.CartPole-v1]
script = "ppo_discrete"
flags = "--num-envs 4 --num-steps 128"
steps = 2100
seeds = [1]
peer_seeds = [1]
target = 10

[mini.Misspelt-v0]
script = "ppo_discrete"
steps = 1024
seeds = [1]
target = 0
"""
# Stands in for a script: notes its flags, scores grid.REWARD, and saves the checkpoint left for it.
STAND_IN = """
import pathlib, shutil, sys
import grid
print(*sys.argv[1:], file=open("starts", "a"))
folder = pathlib.Path(sys.argv[-1].partition("=")[2])
score = grid.REWARD * 1
header = "global_step,episodic_return,episodic_length"
(folder / "episodes.csv").write_text(f"{header}\\n5,{score},5\\n")
shutil.copy("next.pt", folder / "checkpoint.pt")
"""
RESULTS, PLACE = (
    Path("runs/results/mini"),
    Workplace(Path("runs"), Path("results"), threads=1, stop_at=None),
)
posix_only = pytest.mark.skipif(os.name == "nt", reason="Slurm is for POSIX systems")


def leave_checkpoint(step=100, episodes=1, **setup):
    settings = {"num_envs": 1, "num_steps": 10}
    saved = {"script": "ppo_discrete", "settings": settings, "setup": setup}
    torch.save(saved | {"global_step": step, "num_episodes": episodes}, "next.pt")


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def read_jobs(peer=False):
    return list_jobs(read_suite(Path("suite.toml"), "mini")[0], peer)


def run_suite(**settings):
    return run.main("mini", suite_file=Path("suite.toml"), **settings)


def list_starts():
    return Path("starts").read_text().splitlines()


def compare_verdicts(*variants, seeds=(1, 2, 3, 4), **settings):
    assert compare.main(("grid:Grid-v0",), 100, list(variants), seeds, **settings) == 0
    rows = [
        line[2:-2].split(" | ")
        for line in Path("runs/compare/README.md").read_text("utf-8").splitlines()
    ]
    return {row[0]: (row[2], row[6]) for row in rows if row[0] in dict(variants)}


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # an edit within the second would go unseen
    Path("mine.py").write_text(STAND_IN)
    Path("grid.py").write_text("REWARD = 20")
    Path("suite.toml").write_text(
        '[mini."grid:Grid-v0"]\nscript = "mine.py"\nsteps = 100\nseeds = [1]\ntarget = 10\n'
    )
    leave_checkpoint()


def test_real_runs_are_resumed_then_skipped_and_a_failure_stops_no_other(capsys):
    Path("suite.toml").write_text(SUITE)
    options = RunOptions(stop_at=1000, workers=1)
    assert run_suite(peer=False, tasks=("Misspelt-v0", "CartPole-v1"), options=options) == 1
    output = capsys.readouterr().out
    assert "Misspelt-v0-ours-1: failed, see" in output and "error: " in output
    [first] = read_results(RESULTS, read_jobs())
    assert not first.finished and first.reached == 1024

    assert run_suite(tasks=("CartPole-v1",), options=RunOptions(workers=1)) == 0
    ours, peer = read_results(RESULTS, read_jobs() + read_jobs(peer=True))
    assert ours.finished and peer.finished and ours.reached == 2048
    assert (ours.curve[: len(first.curve) - 1] == first.curve[:-1]).all()
    assert ours.notes["code"] != peer.notes["code"]
    assert (ours.notes["device"], peer.notes["precision"], peer.notes["backend"]) == (
        "cpu",
        "float32",
        "serial",
    )
    assert not (RESULTS / "replaced").exists()

    capsys.readouterr()
    assert run_suite(tasks=("CartPole-v1",)) == 0
    output = capsys.readouterr().out
    assert "2 of 2 runs are already finished" in output and "done" not in output


def test_a_twin_added_after_an_edit_of_the_task_is_not_better(stand_in):
    assert compare_verdicts(("plain", "mine.py")) == {"plain": ("20", "baseline")}
    edit("grid.py", "20", "300")
    verdicts = compare_verdicts(("plain", "mine.py"), ("twin", "mine.py"))
    assert verdicts == {"plain": ("300", "baseline"), "twin": ("300", "no clear difference")}
    assert len(list(Path("runs/compare/results/replaced").iterdir())) == 4


def test_tiny_scores_are_stored_whole_and_told_apart(stand_in):
    edit("grid.py", "20", "0.0002")
    Path("double.py").write_text(STAND_IN.replace("* 1", "* 2"))
    verdicts = compare_verdicts(("plain", "mine.py"), ("double", "double.py"))
    assert verdicts == {"plain": ("0.0002", "baseline"), "double": ("0.0004", "better")}


def test_a_finished_suite_no_longer_passes_once_its_script_is_broken(stand_in, capsys):
    assert run_suite() == 0
    edit("mine.py", "* 1", "/ 0")
    assert run_suite() == 1
    output = capsys.readouterr().out
    assert "ZeroDivisionError" in output and "| stale, met the target |" in output


def test_a_stale_result_is_trained_from_the_start_and_the_old_one_is_kept(stand_in):
    run_suite()
    [old] = [path.read_text() for path in RESULTS.glob("*.csv")]
    edit("mine.py", "* 1", "* 2")
    assert run_suite() == run_suite() == 0
    assert ["--run-dir" in start for start in list_starts()] == [True, True]
    assert read_results(RESULTS, read_jobs())[0].curve[-1, 1] == 40
    assert [path.read_text() for path in RESULTS.glob("replaced/*")] == [old]
    assert len(list(Path("runs").rglob("checkpoint.pt"))) == 2


@pytest.fixture
def stored_game(stand_in, monkeypatch):
    """The stand-in as ppo_atari.py, with a probe that it follows, and a folder to store in."""
    Path("mine.py").rename("ppo_atari.py")
    edit("suite.toml", "mine.py", "ppo_atari")
    probe = {"settings": {}, "runs": [1]}
    monkeypatch.setattr(provenance, "read_probe", lambda _: probe)
    monkeypatch.setattr(run, "replay", lambda _: "")
    monkeypatch.setattr(results, "STORED", Path("stored"))
    return probe


def test_a_stored_result_follows_its_probe_and_a_users_own_follows_the_source(stored_game):
    assert run_suite(results=Path("stored")) == run_suite(runs=Path("own")) == 0
    edit("ppo_atari.py", "* 1", "* 1.0")
    assert (run_suite(results=Path("stored")), len(list_starts())) == (0, 2)
    assert (run_suite(), len(list_starts())) == (0, 3)


@pytest.mark.parametrize("changed", ["probe", "task"])
def test_stale_atari_results_are_trained_only_if_asked(stored_game, changed):
    run_suite(results=Path("stored"))
    stored_game["runs"] += [2] * (changed == "probe")
    edit("grid.py", "20", "21" if changed == "task" else "20")
    assert (run_suite(results=Path("stored")), len(list_starts())) == (1, 1)
    assert (run_suite(results=Path("stored"), rerun_stale=True), len(list_starts())) == (0, 2)


def test_nothing_is_stored_under_a_probe_that_the_script_has_left(stored_game, monkeypatch):
    monkeypatch.setattr(run, "replay", lambda _: "gamma is 0.9, and was 0.99")
    with pytest.raises(BenchmarkError, match="gamma is 0.9.*--record"):
        run_suite(results=Path("stored"))
    assert not Path("starts").exists()


def test_the_peers_results_depend_on_its_settings_and_not_on_our_code(monkeypatch):
    Path("suite.toml").write_text(SUITE)
    before = read_jobs(peer=True)[0].code
    Path("ppo_discrete.py").write_text("rewritten = True")
    assert read_jobs(peer=True)[0].code == before
    monkeypatch.setattr(ppo_discrete, "Args", partial(ppo_discrete.Args, gamma=0.5))
    assert read_jobs(peer=True)[0].code != before


def test_a_run_in_pieces_names_each_setup_and_gets_init_from_only_at_first(stand_in):
    edit("suite.toml", "steps", 'flags = "--init-from a.pt --hidden-sizes 8 8"\nsteps')
    for step, precision in [(30, "float32"), (100, "bfloat16")]:
        leave_checkpoint(step, device="cpu", precision=precision)
        assert execute(read_jobs()[0], PLACE) == 0
    [result] = read_results(PLACE.results, read_jobs())
    assert (result.notes["device"], result.notes["precision"]) == ("cpu", "float32; bfloat16")
    first, second = list_starts()
    assert (
        second == first.replace("--init-from a.pt ", "").replace("--run-dir", "--resume") != first
    )
    assert not (PLACE.results / "replaced").exists()


def test_a_run_with_no_finished_episode_is_reported_as_that(stand_in, capsys):
    leave_checkpoint(episodes=0)
    assert run_suite() == 1
    assert "| 100 | no finished episode |" in capsys.readouterr().out


def test_a_job_does_not_start_on_code_other_than_its_own(stand_in):
    [job] = read_jobs()
    edit("grid.py", "20", "300")
    assert execute(job, PLACE) == 1 and not Path("starts").exists()
    assert "was edited" in PLACE.log(job).read_text()


@posix_only
def test_a_comparison_runs_under_submitit(stand_in, monkeypatch):
    executor = submitit.AutoExecutor
    monkeypatch.setattr(
        submitit, "AutoExecutor", lambda folder, **_: executor(folder, cluster="local")
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    verdicts = compare_verdicts(
        ("plain", "mine.py"), seeds=(1,), options=RunOptions(slurm_partition="any")
    )
    assert verdicts == {"plain": ("20", "baseline")} and Path("runs/compare/runs/slurm").is_dir()


@posix_only
def test_the_time_limit_warning_does_not_kill_the_script(monkeypatch):
    warned = "import os, signal; os.kill(os.getpid(), signal.SIGUSR2)"
    monkeypatch.setattr(
        runner, "execute", lambda *_: subprocess.call([sys.executable, "-c", warned])
    )
    assert runner.SlurmJob()(None, None) == 0

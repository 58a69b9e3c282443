import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")
pytest.importorskip("submitit")

from benchmark import run, slurm
from benchmark._code import hash_job
from benchmark.execute import Workplace, execute, log_path
from benchmark.results import read_result
from benchmark.suites import Job, Task, read_suite

SUITE = """
[mini.CartPole-v1]
script = "ppo_discrete"
steps = 2100
seeds = [1]
peer_seeds = [1]
bar = 10

[mini.Misspelt-v0]
script = "ppo_discrete"
steps = 1024
seeds = [1]
bar = 0
"""


@pytest.fixture
def task():
    Path("suite.toml").write_text(SUITE)
    return read_suite(Path("suite.toml"), "mini")[0]


def test_runs_are_resumed_then_skipped_and_a_failure_stops_no_other(task, capsys):
    settings, folder = dict(suite="mini", suite_file=Path("suite.toml")), Path("runs/results/mini")
    assert run.main(**settings, peer=False, stop_at=1000, workers=1, tasks=("Misspelt-v0", "CartPole-v1")) == 1
    output = capsys.readouterr().out
    assert "Misspelt-v0-ours-1: failed, see" in output and "error: Misspelt-v0" in output
    first = read_result(folder, Job(task, 1))
    assert not first.finished and first.curve[-1, 0] == 1024

    assert run.main(**settings, tasks=("CartPole-v1",)) == 0
    ours, peer = (read_result(folder, Job(task, 1, by_peer)) for by_peer in (False, True))
    assert ours.finished and peer.finished and ours.curve[-1, 0] == 2048
    assert (ours.curve[: len(first.curve) - 1] == first.curve[:-1]).all()
    assert "step 1024 of 2048" in (Job(task, 1).folder(Path("runs/benchmark")) / "output.log").read_text()
    assert ours.notes["code"] == hash_job(Job(task, 1)) != peer.notes["code"] == hash_job(Job(task, 1, True))
    assert (peer.notes["precision"], peer.notes["backend"]) == ("float32", "serial")
    assert not (folder / "replaced").exists()

    capsys.readouterr()
    assert run.main(**settings, tasks=("CartPole-v1",)) == 0
    output = capsys.readouterr().out
    assert "2 of 2 runs are already finished" in output and "done" not in output


@pytest.fixture
def piece(monkeypatch):
    """Carries a job on with a stand-in for its script, which saves the step and the setup that it is given."""
    job = Job(Task("CartPole-v1", "mine.py", 100, [1], 0), 1)
    place = Workplace(Path("runs"), Path("results"), threads=1)

    def carry_on(code, step, episodes=1, **saved):
        def train(*_, **__):
            folder, settings = job.folder(place.runs), {"num_envs": 1, "num_steps": 10, "total_timesteps": 100}
            progress = {"global_step": step, "num_episodes": episodes, "settings": settings}
            torch.save(progress | saved, folder / "checkpoint.pt")
            (folder / "episodes.csv").write_text("global_step,episodic_return,episodic_length\n" + "5,1,5\n" * episodes)
            return 0

        Path("mine.py").write_text(code)
        monkeypatch.setattr(subprocess, "call", train if step else lambda *_, **__: 1)
        execute(job, place)
        return read_result(place.results, job)

    carry_on.job, carry_on.place = job, place
    return carry_on


def test_a_run_in_pieces_names_each_code_and_setup_that_trained_it(piece):
    first = piece("x = 1", 30, setup={"device": "cpu", "precision": "float32", "backend": "serial"}).notes["code"]
    assert piece("x = 'a start that fails'", None).notes["code"] == first
    notes = piece("x = 2", 100, setup={"device": "cuda", "precision": "float32", "backend": "workers"}).notes
    assert notes["code"] == f"{first}; {hash_job(piece.job)}"
    assert (notes["device"], notes["precision"], notes["backend"]) == ("cpu; cuda", "float32", "serial; workers")
    assert not Path("results/replaced").exists()


def test_a_stale_result_stands_until_it_is_rerun_and_is_then_kept(piece, monkeypatch, capsys):
    old = piece("x = 1", 100)
    Path("suite.toml").write_text('[results.CartPole-v1]\nscript = "mine.py"\nsteps = 100\nseeds = [1]\ntarget = 0')
    Path("mine.py").write_text("x = 2")
    starts, train = [], subprocess.call
    monkeypatch.setattr(subprocess, "call", lambda words, **_: starts.append(words[-1].partition("=")[0]) or train())
    settings = dict(suite="results", suite_file=Path("suite.toml"), results=Path(), runs=Path("runs"))
    run.main(**settings)
    assert not starts and "1 of 1 runs are of other or unrecorded code" in capsys.readouterr().out

    for _ in range(2):
        run.main(**settings, rerun_stale=True)
        assert starts == ["--run-dir"]
    assert read_result(Path("results"), piece.job).notes["code"] == hash_job(piece.job)
    [kept] = Path("results/replaced").iterdir()
    assert old.notes["code"] in kept.read_text() and len(list(Path("runs").glob("*/checkpoint.pt"))) == 2


def test_a_run_folder_from_before_hashes_carries_on(piece, task):
    assert Job(task, 1).folder(Path()).name == "CartPole-v1-ours-1-b2dfdcb4"
    piece("x = 1", 30)
    line = json.dumps({"commit": "ee1c62d", "packages": "python 3.11.7", "hardware": "AMD EPYC"})
    (piece.job.folder(piece.place.runs) / "pieces.jsonl").write_text(line + "\n")
    notes = piece("x = 1", 100, setup={"device": "cpu"}).notes
    assert (notes["code"], notes["device"]) == (f"not recorded; {hash_job(piece.job)}", "not recorded; cpu")
    assert notes["commit"].startswith("ee1c62d") and notes["status"] == "finished"


@pytest.mark.parametrize("flag", ["--init-from a.pt", "--init_from=a.pt"])
def test_init_from_is_given_only_to_a_runs_first_piece(piece, flag, monkeypatch):
    piece.job.task.flags, starts = f"{flag} --hidden-sizes 8 8", []
    Path("mine.py").touch()
    for _ in range(2):
        monkeypatch.setattr(subprocess, "call", lambda words, **_: starts.append(" ".join(words[2:-1])) or 1)
        execute(piece.job, piece.place)
        piece("x = 1", 30)
    whole = " ".join(piece.job.flags)
    assert starts == [whole, whole.replace(f"{flag} ", "")]


def test_a_run_with_no_finished_episode_is_stored(piece):
    result = piece("x = 1", 100, episodes=0)
    assert result.finished and result.curve.shape == (0, 2) and result.notes["steps"] == "100"


def test_a_job_does_not_start_on_code_other_than_its_own(piece):
    piece.job.code = "0123456789ab"
    assert piece("x = 1", 100) is None
    assert "mine.py was edited" in log_path(piece.job, piece.place).read_text()


@pytest.mark.skipif(os.name == "nt", reason="Slurm is for POSIX systems")
def test_the_time_limit_warning_does_not_kill_the_script(monkeypatch):
    warned = "import os, signal; os.kill(os.getpid(), signal.SIGUSR2)"
    monkeypatch.setattr(slurm, "execute", lambda *_: subprocess.call([sys.executable, "-c", warned]))
    assert slurm.ClusterJob()(None, None) == 0

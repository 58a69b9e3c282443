import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("matplotlib")
pytest.importorskip("submitit")

from benchmark import run, slurm
from benchmark.execute import Workplace
from benchmark.results import read_result
from benchmark.suites import Job, read_suite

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
    assert "Misspelt-v0-ours-1: failed, see" in capsys.readouterr().out
    first = read_result(folder, Job(task, 1))
    assert not first.finished and first.curve[-1, 0] == 1024

    assert run.main(**settings, tasks=("CartPole-v1",)) == 0
    ours, peer = (read_result(folder, Job(task, 1, by_peer)) for by_peer in (False, True))
    assert ours.finished and peer.finished and ours.curve[-1, 0] == 2048
    assert (ours.curve[: len(first.curve) - 1] == first.curve[:-1]).all()
    assert "step 1024 of 2048" in (Job(task, 1).folder(Path("runs/benchmark")) / "output.log").read_text()
    assert list(ours.notes) == ["command", "commit", "packages", "hardware", "status"]

    capsys.readouterr()
    assert run.main(**settings, tasks=("CartPole-v1",)) == 0
    output = capsys.readouterr().out
    assert "2 of 2 runs are already finished" in output and "done" not in output


@pytest.mark.skipif(os.name == "nt", reason="Slurm is for POSIX systems")
def test_the_time_limit_warning_does_not_kill_the_script(monkeypatch):
    warned = "import os, signal; os.kill(os.getpid(), signal.SIGUSR2)"
    monkeypatch.setattr(slurm, "execute", lambda *_: subprocess.call([sys.executable, "-c", warned]))
    assert slurm.ClusterJob()(None, None) == 0


def test_jobs_run_under_submitit(task, monkeypatch):
    executor = slurm.submitit.AutoExecutor
    monkeypatch.setattr(slurm.submitit, "AutoExecutor", lambda folder, **_: executor(folder, cluster="local"))
    monkeypatch.setenv("PYTHONPATH", str(Path(run.__file__).parent.parent))
    place = Workplace(Path("runs").absolute(), Path("results").absolute(), threads=1)
    assert list(slurm.run_on_slurm([Job(task, 1)], place, "any", 10, 0)) == [(Job(task, 1), 0)]
    assert read_result(place.results, Job(task, 1)).finished

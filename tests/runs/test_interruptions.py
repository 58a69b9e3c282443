"""Signals, kills and full disks, on real processes."""

import itertools
import os
import random
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from command_line import Command, refusal, succeed
from helpers import (
    ROOT,
    assert_logs_whole,
    load,
    read_episodes,
    same_weights,
    scripted,
    tiny,
    train_tiny,
    watch_saves,
)

import ppo_atari
import ppo_discrete

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals and limits")


def count_rows(folder="run"):
    path = Path(folder, "episodes.csv")
    return path.read_text().count("\n") if path.exists() else 0


def start_endless(script, setup="", **changes):
    return Command(
        script,
        setup=setup,
        **tiny(script, total_timesteps=10**9, checkpoint_every=10**9, **changes),
    )


def assert_nothing_whole_was_lost(script):
    """A signal may come between an iteration's logs and its checkpoint. A resume drops them."""
    step = load()["global_step"]
    assert step > 0 and read_episodes()[-1, 0] <= step + 16
    script.train(script.Args(resume="run", stop_at=step, env_backend="serial"))
    assert_logs_whole()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_to_the_group_saves_and_prints_the_command(script, name):
    command, number = start_endless(script, env_backend="workers"), getattr(signal, name)
    command.wait_until(lambda: count_rows() > 8)
    children = psutil.Process(command.process.pid).children()
    os.killpg(command.process.pid, number)
    assert command.finish() == 128 + number, command.output
    assert "Traceback" not in command.output and "--resume=" in command.output
    assert len(children) == 2 and not any(child.is_running() for child in children)
    assert_nothing_whole_was_lost(script)


def test_a_closed_terminal_saves_though_nothing_can_be_printed(script):
    reader, terminal = os.openpty()
    attach = f"import os; tty = os.open({os.ttyname(terminal)!r}, os.O_RDWR)\n"
    attach += "os.dup2(tty, 1); os.dup2(tty, 2)"
    command = start_endless(script, setup=attach)
    command.wait_until(lambda: count_rows() > 8)
    os.close(terminal)
    os.close(reader)  # the kernel sends SIGHUP, and every write fails from here on
    assert command.finish() > 0
    assert_nothing_whole_was_lost(script)


@pytest.mark.parametrize("backend", ["serial", "workers"])
def test_an_error_in_the_environment_saves_the_last_iteration_and_keeps_its_traceback(
    script, backend
):
    fault = {"fault": "bug", "fault_at": 130 if script is ppo_atari else 20}
    command = start_endless(script, env_kwargs=fault, env_backend=backend)
    assert command.finish() == 1
    assert (
        "scripted_envs.py" in command.output
        and "ZeroDivisionError: a bug of the user's" in command.output
    )
    assert (
        f"Saved at step {load()['global_step']}," in command.output
        and "--resume=" in command.output
    )
    assert_logs_whole()
    train_tiny(
        script,
        run_dir="stopped",
        total_timesteps=10**9,
        stop_at=load()["global_step"],
        env_backend=backend,
    )
    assert load()["global_step"] >= 32 and same_weights(load(), load("stopped/checkpoint.pt"))


def test_a_killed_worker_ends_the_run_saved_and_leaves_no_other(script):
    command = start_endless(script, env_backend="workers")
    command.wait_until(lambda: count_rows() > 8)
    children = psutil.Process(command.process.pid).children()
    children[-1].kill()
    assert command.finish() == 1
    assert not any(child.is_running() for child in children)
    assert load()["global_step"] > 0
    assert_logs_whole()


@pytest.mark.parametrize(("backend", "name"), [("serial", "SIGINT"), ("workers", "SIGTERM")])
def test_a_signal_ends_a_blocked_run_and_saves(script, backend, name):
    fault, number = (
        {"fault": "block", "fault_at": 130 if script is ppo_atari else 20},
        getattr(signal, name),
    )
    command = start_endless(script, env_kwargs=fault, env_backend=backend)
    command.wait_until(Path("blocked").exists)
    os.killpg(command.process.pid, number)
    assert command.finish() == 128 + number and "Traceback" not in command.output
    assert load()["global_step"] >= 32
    assert_logs_whole()


def test_the_printed_command_resumes_from_an_awkward_folder():
    folder = "-it's a $(run) [1]"
    printed = succeed(ppo_discrete, **tiny(ppo_discrete, run_dir=folder, stop_at=32)).splitlines()[
        -1
    ]
    subprocess.run(
        shlex.split(printed), check=True, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    )
    assert load(f"{folder}/checkpoint.pt")["global_step"] == 64
    assert_logs_whole(folder=folder)


def test_a_run_killed_at_random_moments_resumes_whole(script):
    rng, steps = random.Random(0), [0]
    settings = tiny(script, total_timesteps=10**9, checkpoint_every=32)
    for _ in range(8):
        command = Command(script, **settings)
        command.wait_until(lambda command=command: "on cpu: step" in command.output)
        assert f"step {steps[-1]} of" in command.output
        time.sleep(rng.uniform(0, 0.5 if script is ppo_atari else 0.1))
        command.process.kill()
        command.finish()
        steps.append(load()["global_step"])
        assert load("run/best.pt")["script"] == script.SCRIPT
        settings = {"resume": "run"}
    assert steps == sorted(steps)
    succeed(script, resume="run", stop_at=steps[-1] + 48)
    assert_logs_whole()


def test_a_kill_in_mid_save_leaves_the_previous_checkpoint(script):
    train_tiny(script, stop_at=32)
    before = load()
    die = "import os; os.fsync = lambda fd: os.fstat(fd).st_size > 5000 and os.kill(os.getpid(), 9)"
    assert Command(script, setup=die, resume="run").finish() == -9
    assert load()["global_step"] == 32 and same_weights(before, load())
    succeed(script, resume="run")
    assert_logs_whole()


@pytest.mark.parametrize("room", [2_000, 20_000], ids=["for no log", "for no checkpoint"])
def test_a_full_disk_leaves_the_previous_checkpoint(script, room):
    train_tiny(script, stop_at=32, total_timesteps=128)
    before = load()
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    assert "File too large" in refusal(script, setup=limit, resume="run")
    assert same_weights(before, load())
    succeed(script, resume="run")
    assert_logs_whole()


def test_a_slow_run_saves_each_minute(script, monkeypatch):
    writes, clock = watch_saves(monkeypatch, script), itertools.count(step=40)
    monkeypatch.setattr(script, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    train_tiny(script)  # each iteration reads the clock twice
    assert writes[:5] == [0, 16, 32, 48, 64]


def test_the_run_is_kept_where_the_command_began(script):
    folder = Path("run").resolve()
    train_tiny(script, env_kwargs={"fault": "chdir", "fault_at": 80 if script is ppo_atari else 12})
    assert Path.cwd() != folder.parent
    assert load(folder / "checkpoint.pt")["global_step"] == 64 and len(read_episodes(folder)) > 0


def test_a_kill_between_the_two_checkpoints_does_not_cost_the_best(vector_script):
    settings = scripted(vector_script, "Playlist", pays=[23] * 64 + [62] * 64, noise=5)
    train_tiny(vector_script, **settings, total_timesteps=1024, stop_at=128)
    shutil.copy("run/checkpoint.pt", ".")
    vector_script.train(vector_script.Args(resume="run", stop_at=384))
    shutil.copy("checkpoint.pt", "run")
    vector_script.train(vector_script.Args(resume="run", stop_at=144))
    assert np.mean(load("run/best.pt")["recent_returns"]) > 60 > np.mean(load()["recent_returns"])

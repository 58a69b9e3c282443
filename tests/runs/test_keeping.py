"""A run's folder and its best agent, among other processes and programs."""

import os
import shutil
import signal
import tracemalloc
from pathlib import Path

import filelock
import numpy as np
import pytest
from command_line import Command, refusal, succeed
from helpers import (
    assert_logs_whole,
    is_atari,
    load,
    read_episodes,
    scripted,
    spy,
    tiny,
    train_tiny,
)

import ppo_discrete

posix_only = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals and limits")


def at_step_20(script, fault):
    return {"fault": fault, "fault_at": 130 if is_atari(script) else 20}


@posix_only
@pytest.mark.parametrize("second", ["SIGHUP", "SIGINT"])
def test_a_second_signal_does_not_cut_the_save_short(script, second):
    again = f"os.path.exists('blocked') and os.kill(os.getpid(), signal.{second})"
    setup = f"import os, signal; os.fsync = lambda _: {again}"
    command = Command(script, setup, **tiny(script, at_step_20(script, "block")))
    command.wait_until(Path("blocked").exists)
    command.process.terminate()
    assert command.finish() == 128 + signal.SIGTERM
    assert load()["global_step"] >= 32


@posix_only
def test_a_signal_that_the_environment_swallows_still_ends_the_run(script):
    settings = tiny(script, at_step_20(script, "swallow"), num_envs=1, total_timesteps=10**9)
    command = Command(script, **settings)
    command.wait_until(Path("blocked").exists)
    command.process.terminate()
    assert command.finish() == 128 + signal.SIGTERM
    assert load()["global_step"] >= 16
    assert_logs_whole(batch_size=8)


def test_a_resume_reads_the_state_only_once_it_has_the_lock(script, monkeypatch):
    train_tiny(script, stop_at=16)
    shutil.copytree("run", "finishing")
    script.train(script.Args(resume="finishing", stop_at=48))
    lock = filelock.FileLock

    def finish_first(*arguments, **named):
        shutil.copytree("finishing", "run", dirs_exist_ok=True)
        return lock(*arguments, **named)

    monkeypatch.setattr(filelock, "FileLock", finish_first)
    assert script.train(script.Args(resume="run", stop_at=32)).global_step == 48


@posix_only
def test_a_renamed_run_never_writes_into_the_folder_that_took_its_name(script):
    assert "has moved" in refusal(script, **tiny(script, at_step_20(script, "rename")))
    assert not os.listdir("run")
    assert script.train(script.Args(resume="renamed")).global_step == 64


def test_a_slow_fall_over_many_resumes_leaves_the_best_at_its_peak(vector_script):
    pays = {"pays": [100], "noise": 10}
    settings = scripted(vector_script, "Playlist", **pays) | {"total_timesteps": 10**6}
    train_tiny(vector_script, **settings, stop_at=112)
    for piece in range(1, 11):  # each fall alone is within chance
        checkpoint = load()
        checkpoint["settings"]["env_kwargs"]["pays"] = [100 - 3.6 * piece]
        vector_script.torch.save(checkpoint, "run/checkpoint.pt")
        vector_script.train(vector_script.Args(resume="run", stop_at=112 * (piece + 1)))
    assert (
        np.mean(load()["recent_returns"]) < 68 < 97 < np.mean(load("run/best.pt")["recent_returns"])
    )


def test_the_best_is_not_a_state_in_which_episodes_stopped_ending(vector_script):
    stuck = {"fault": "stick", "fault_at": 22}
    train_tiny(vector_script, env_kwargs=stuck, total_timesteps=160, stop_at=144)
    assert load("run/best.pt")["global_step"] == 48
    vector_script.train(vector_script.Args(resume="run", stop_at=144))
    assert load("run/best.pt")["global_step"] == 48


def test_a_resume_that_makes_no_sense_is_refused_and_a_damaged_best_is_no_obstacle(script):
    train_tiny(script, stop_at=48)
    assert "less than the run's 48" in refusal(script, resume="run", total_timesteps=32)
    assert "--init-from cannot go with" in refusal(script, resume="run", init_from="run")
    assert load()["settings"]["total_timesteps"] == 64
    for name in ("best.pt", "peak.pt"):
        Path("run", name).write_bytes(b"")
    succeed(script, resume="run")
    assert load("run/best.pt")["global_step"] == 64


def test_files_that_another_program_holds_are_written_later(script, monkeypatch):
    snapshots, refused = spy(monkeypatch, script, "snapshot"), set()

    def hold(function, at):
        def held(*arguments, **named):
            name = Path(arguments[at]).name
            if len(snapshots) in (2, 3, 4) and name in ("best.pt", "episodes.csv"):
                refused.add(name)
                raise PermissionError(13, "in use")
            return function(*arguments, **named)

        return held

    monkeypatch.setattr(os, "replace", hold(os.replace, 1))
    monkeypatch.setattr(Path, "open", hold(Path.open, 0))
    assert "best.pt is in use" in succeed(script, **tiny(script, checkpoint_every=16))
    assert len(refused) == 2 and load("run/best.pt")["global_step"] == 64
    assert_logs_whole()


def test_resuming_a_long_log_takes_memory_of_the_order_of_the_file():
    train_tiny(ppo_discrete)
    rows = "".join(f"{step},{step / 7},5\n" for step in range(100_000))
    Path("run/episodes.csv").write_text("global_step,episodic_return,episodic_length\n" + rows)
    ppo_discrete.torch.save(load() | {"num_episodes": 100_000}, "run/checkpoint.pt")
    tracemalloc.start()
    summary = ppo_discrete.train(ppo_discrete.Args(resume="run"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(summary.episodic_returns) == len(read_episodes()) == 100_000 and peak < 4 * len(rows)


def test_the_printed_command_keeps_the_device(script):
    assert succeed(script, **tiny(script, device="cpu", stop_at=16)).split()[-1] == "--device=cpu"

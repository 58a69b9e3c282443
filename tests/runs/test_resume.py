"""Checkpoints and --resume, through the command line."""

import shutil
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch
from command_line import Command, refusal, succeed
from helpers import (
    ACTION,
    assert_logs_whole,
    is_atari,
    load,
    read_curves,
    read_episodes,
    same_weights,
    scripted,
    tiny,
    train_tiny,
    watch_saves,
)
from torch.utils.tensorboard import SummaryWriter

import ppo_discrete


def test_stop_resume_finish_and_extend(script):
    output = succeed(script, **tiny(script, stop_at=20, learning_rate=1e-3))
    assert "Saved at step 32" in output and "--resume=" in output
    assert "\r" not in output and "%" not in output  # no progress bar in a log file
    succeed(script, resume="run")
    finished = load()
    assert "step 64 of 64" in succeed(script, resume="run")
    assert same_weights(finished, load())
    succeed(script, resume="run", total_timesteps=80)
    assert_logs_whole()
    assert read_curves()["charts/learning_rate"][:, 1] == pytest.approx(
        [1e-3, 7.5e-4, 5e-4, 2.5e-4, 2e-4]
    )


def test_a_resumed_run_equals_an_unbroken_one(vector_script):
    """Episodes end with each rollout and are not random, so only the learner's state matters."""
    env = dict(
        env_id="scripted_envs:Counter-v0",
        env_kwargs={"action": ACTION[vector_script.SCRIPT], "length": 4},
    )
    settings = env | dict(norm_obs=False, norm_reward=True)
    unbroken = train_tiny(vector_script, run_dir="unbroken", **settings)
    train_tiny(vector_script, stop_at=32, **settings)
    resumed = vector_script.train(vector_script.Args(resume="run"))
    assert same_weights(load(), load("unbroken/checkpoint.pt"))
    assert (resumed.losses, resumed.episodic_returns) == (
        unbroken.losses,
        unbroken.episodic_returns,
    )


def test_resuming_restores_every_part_of_the_state(script):
    train_tiny(script, stop_at=32)
    saved = load()
    script.train(script.Args(resume="run", stop_at=32))  # loads the state, and saves it again
    assert saved["optimizer"][1]["exp_avg"].any()
    for state in saved["optimizer"].values():  # as loading does to Muon's
        state["step"] = torch.as_tensor(state["step"], dtype=torch.float32)
    for name, value in load().items():
        if name in ("agent", "optimizer", "torch_rng"):
            torch.testing.assert_close(value, saved[name], rtol=0, atol=0)
        elif name != "rates":  # annealing sets them afresh
            assert value == saved[name]


def test_a_flag_takes_effect_even_at_its_default_value(script):
    train_tiny(script, stop_at=32, learning_rate=1e-3, anneal_lr=False)
    succeed(
        script,
        resume="run",
        learning_rate=script.Args.learning_rate,
        anneal_lr=True,
        num_envs=4,
        seed=1,
    )
    assert read_curves()["charts/learning_rate"][-1].tolist() == pytest.approx(
        [64, script.Args.learning_rate / 2]
    )


def test_a_value_given_from_python_takes_effect_even_at_its_default(script):
    train_tiny(script, stop_at=32, learning_rate=0.01, anneal_lr=False)
    script.train(script.Args(resume="run", learning_rate=script.Args.learning_rate))
    assert read_curves()["charts/learning_rate"][:, 1] == pytest.approx(
        [0.01] * 2 + [script.Args.learning_rate] * 2
    )


@pytest.mark.parametrize(
    "change",
    [{"seed": 2}, {"env_id": "Other-v0"}, {"run_dir": "elsewhere"}, {"render": True}],
    ids=lambda change: next(iter(change)),
)
def test_a_flag_that_cannot_take_effect_is_refused(script, change):
    train_tiny(script, stop_at=32)
    assert f"--{next(iter(change)).replace('_', '-')}" in refusal(script, resume="run", **change)
    assert_logs_whole()


def test_a_new_run_refuses_a_used_folder(script):
    train_tiny(script)
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert "already holds a run" in refusal(script, **tiny(script))
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_a_run_in_progress_cannot_be_resumed(script):
    train_tiny(script, stop_at=32)
    with filelock.FileLock("run/.lock"):
        assert "could not be acquired" in refusal(script, resume="run")


def test_runs_started_together_get_their_own_folders(script):
    settings = tiny(script, exp_name="a/b: é", run_dir=None)
    commands = [Command(script, **settings) for _ in range(2)]
    assert [command.finish() for command in commands] == [0, 0]
    assert len(list(Path("runs").glob("scripted_envs_*-v0__a_b__é__1__*/checkpoint.pt"))) == 2


def test_checkpoints_are_written_at_each_multiple(script, monkeypatch):
    writes = watch_saves(monkeypatch, script)
    train_tiny(script, total_timesteps=112, checkpoint_every=40)
    assert set(writes) == {0, 48, 80, 112}


def test_best_is_an_earlier_state_that_clearly_led_also_across_a_resume(vector_script):
    settings = scripted(vector_script, "Playlist", pays=[0] * 30 + [9] * 50 + [0] * 200) | {
        "total_timesteps": 480
    }
    train_tiny(vector_script, stop_at=400, **settings)
    vector_script.train(vector_script.Args(resume="run", stop_at=432))
    train_tiny(vector_script, stop_at=160, run_dir="then", **settings)
    assert load("run/best.pt")["global_step"] == 160 and same_weights(
        load("run/best.pt"), load("then/checkpoint.pt")
    )


def test_best_is_the_latest_state_when_an_earlier_lead_is_chance(vector_script):
    train_tiny(
        vector_script,
        **scripted(vector_script, "Playlist", pays=[1], noise=10),
        total_timesteps=1600,
    )
    assert np.mean(load("run/peak.pt")["recent_returns"]) > np.mean(load()["recent_returns"]) + 0.5
    assert load("run/best.pt")["global_step"] == 1600


def test_best_is_the_latest_state_when_no_episode_ends(script):
    train_tiny(script, env_kwargs={"frames" if is_atari(script) else "length": -1})
    assert load("run/best.pt")["global_step"] == 64 and not load()["num_episodes"]


def test_numpy_settings_do_not_spoil_a_checkpoint(script):
    train_tiny(script, learning_rate=np.float64(1e-3), seed=np.int64(3), total_timesteps=16)
    assert load()["settings"]["seed"] == 3


def test_logs_past_the_checkpoint_are_dropped(script):
    train_tiny(script, stop_at=32)
    shutil.copy("run/checkpoint.pt", "early.pt")
    script.train(script.Args(resume="run"))
    shutil.copy("early.pt", "run/checkpoint.pt")
    for path in [Path("run/episodes.csv"), max(Path("run").glob("events.*"))]:
        path.write_bytes(path.read_bytes()[:-5])  # as a kill in mid-write leaves them
    succeed(script, resume="run")
    assert_logs_whole()


def test_a_checkpoint_moved_alone_resumes():
    train_tiny(ppo_discrete, stop_at=32)
    Path("new home").mkdir()
    shutil.copy("run/checkpoint.pt", "new home")
    succeed(ppo_discrete, resume="new home")
    assert read_episodes("new home")[:, 0].tolist() == [41, 42, 51, 52, 61, 62]


def test_a_table_saved_by_a_spreadsheet_is_read_or_refused():
    expected = train_tiny(ppo_discrete).episodic_returns
    path = Path("run/episodes.csv")
    text = path.read_text()
    path.write_bytes(text.replace("\n", "\r\n").rstrip().encode("utf-8-sig"))
    assert ppo_discrete.train(ppo_discrete.Args(resume="run")).episodic_returns == expected
    path.write_text(text.replace(",", ";"))
    assert "episodes.csv is not as the run wrote it" in refusal(ppo_discrete, resume="run")
    assert path.read_text() == text.replace(",", ";")


def test_resuming_changes_only_files_that_the_run_wrote(script):
    train_tiny(script, stop_at=16)
    shutil.copy("run/checkpoint.pt", "early.pt")
    script.train(script.Args(resume="run"))
    shutil.copy("early.pt", "run/checkpoint.pt")
    ours = max(Path("run").glob("events.*"))
    with SummaryWriter("run") as writer:
        writer.add_scalar("mine", 1, 1000)
    theirs = {max(Path("run").glob("events.*"), key=lambda path: path.stat().st_mtime_ns)}
    for name in ("events.out.tfevents.1.gz", f"{ours.name}.bak", "checkpoint.tmp", "episodes.tmp"):
        theirs.add(shutil.copy(ours, Path("run", name)))
    before = {path: path.read_bytes() for path in theirs}
    script.train(script.Args(resume="run"))
    assert {path: path.read_bytes() for path in theirs} == before

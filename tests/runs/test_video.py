import os
import sys
from pathlib import Path

import pytest
from command_line import refusal, succeed
from helpers import load, same_weights, tiny, train_tiny

import ppo_atari
import ppo_discrete

ffmpeg = pytest.importorskip("imageio_ffmpeg")


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


def count_frames(pattern):
    return [
        ffmpeg.count_frames_and_secs(os.fspath(path))[0]
        for path in sorted(Path("run/videos").glob(pattern))
    ]


def test_filming_changes_nothing_that_training_learns(script):
    game = dict(env_id="ALE/Breakout-v5", env_backend="native") if script is ppo_atari else {}
    succeed(
        script, **tiny(script, capture_video=True, checkpoint_every=32, eval_max_steps=4, **game)
    )
    train_tiny(script, run_dir="unfilmed", **game)
    assert same_weights(load(), load("unfilmed/checkpoint.pt"))
    assert count_frames("*.mp4") == [4, 4]
    succeed(
        script,
        evaluate="run/checkpoint.pt",
        capture_video=True,
        eval_episodes=2,
        eval_max_steps=3,
        seed=5,
    )
    assert count_frames("*-seed5-*.mp4") == [3, 3]


def test_cartpole_is_filmed_without_a_display():
    succeed(ppo_discrete, **tiny(ppo_discrete, env_id="CartPole-v1", capture_video=True))
    assert count_frames("*.mp4")[0] >= 8


def test_frames_stream_to_disk(monkeypatch):
    train_tiny(ppo_discrete, env_kwargs={"length": -1})
    sizes, predict = [], ppo_discrete.Agent.predict

    def watching(*arguments):
        sizes.append(sum(path.stat().st_size for path in Path("run").glob("videos/*.mp4")))
        return predict(*arguments)

    monkeypatch.setattr(ppo_discrete.Agent, "predict", watching)
    ppo_discrete.evaluate(
        ppo_discrete.Args(
            evaluate="run/checkpoint.pt", capture_video=True, eval_episodes=1, eval_max_steps=3000
        )
    )
    assert sizes[-1] > 100_000


def test_a_missing_package_is_named_before_training(script):
    setup = "import sys; sys.modules['imageio_ffmpeg'] = None"
    assert "pip install imageio imageio-ffmpeg" in refusal(
        script, setup=setup, **tiny(script, capture_video=True)
    )
    assert not Path("run").exists()


def test_an_environment_that_cannot_render_is_refused():
    settings = tiny(ppo_discrete, env_id="scripted_envs:Counter-v0", capture_video=True)
    assert "cannot be filmed" in refusal(ppo_discrete, **settings)


def test_a_video_fault_never_costs_the_model(vector_script):
    settings = tiny(
        vector_script, env_kwargs={"fault": "render"}, capture_video=True, checkpoint_every=32
    )
    assert "No video: " in succeed(vector_script, **settings)
    assert load()["global_step"] == 64


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_render_draws_in_a_window_or_says_why_not(monkeypatch):
    train_tiny(ppo_discrete, env_id="CartPole-v1")
    settings = dict(evaluate="run/checkpoint.pt", render=True, eval_episodes=1)
    assert "a display" in refusal(ppo_discrete, **settings)
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    announce = "import pygame; pygame.display.flip = lambda: print('frame shown')"
    assert succeed(ppo_discrete, setup=announce, **settings).count("frame shown") >= 8


@pytest.mark.skipif(os.name == "nt", reason="uses a POSIX limit")
def test_a_video_that_fills_the_disk_is_reported(vector_script):
    train_tiny(vector_script, env_kwargs={"length": -1})
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))"
    settings = dict(evaluate="run", capture_video=True, eval_episodes=1, eval_max_steps=3000)
    assert "-1.mp4 failed" in refusal(vector_script, setup=limit, **settings)

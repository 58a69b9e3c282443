"""--env-backend native against the wrappers that define the protocol."""

from contextlib import closing

import ale_py
import numpy as np
import pytest
from command_line import refusal, succeed
from helpers import import_edited, load, read_episodes, tiny, train_tiny
from stable_baselines3.common.atari_wrappers import NoopResetEnv

import ppo_atari


@pytest.fixture
def no_noops(monkeypatch):
    """The two draw their no-ops from different generators, so the comparison leaves them out."""
    monkeypatch.setattr(NoopResetEnv, "reset", lambda self, **kwargs: self.env.reset(**kwargs))
    original = ale_py.AtariVectorEnv
    monkeypatch.setattr(
        ale_py, "AtariVectorEnv", lambda **given: original(**given | {"noop_max": 0})
    )


def record(game, backend, steps, **env_kwargs):
    args = ppo_atari.Args(
        env_id=f"{game}NoFrameskip-v4", env_kwargs=env_kwargs, env_backend=backend, num_envs=2
    )
    with closing(ppo_atari.make_envs(args)) as envs:
        envs.reset(seed=[1, 2])
        rows = []
        for actions in np.random.default_rng(0).integers(
            envs.single_action_space.n, size=(steps, 2)
        ):
            obs, *outcome, _ = envs.step(actions)
            rows.append((obs.copy(), outcome))
        frames, outcomes = map(np.array, zip(*rows, strict=True))
        return frames, outcomes, [[game[:2] for game in games] for games in envs.call("pop_games")]


@pytest.mark.parametrize(
    ("game", "steps", "cap", "pixels"),
    [
        ("Breakout", 400, 108_000, 0),
        ("SpaceInvaders", 700, 108_000, 0),
        ("Pong", 300, 1000, 0.02),
        ("MsPacman", 600, 108_000, 0.02),
        ("Freeway", 120, 402, 0.02),
    ],
)
def test_the_same_actions_give_the_same_games(no_noops, game, steps, cap, pixels):
    (frames, outcomes, scores), (native_frames, native_outcomes, native_scores) = (
        record(game, backend, steps, max_num_frames_per_episode=cap)
        for backend in ("serial", "native")
    )
    assert (outcomes == native_outcomes).all()
    assert scores == native_scores and any(scores)
    assert (frames != native_frames).mean() <= pixels


def test_native_keeps_sticky_actions_and_refuses_an_action_that_would_hang(monkeypatch):
    settings, original = {}, ale_py.AtariVectorEnv
    monkeypatch.setattr(
        ale_py, "AtariVectorEnv", lambda **given: settings.update(given) or original(**given)
    )
    env = ppo_atari.make_env(ppo_atari.Args(env_id="ALE/Breakout-v5", env_backend="native"))
    env.reset(seed=0)
    assert settings["repeat_action_probability"] == 0.25
    with pytest.raises(ppo_atari.RunError, match="action 4"):
        env.step(4)


def test_native_trains_from_the_command_line():
    game = dict(
        env_id="ALE/Breakout-v5",
        env_kwargs={"max_num_frames_per_episode": 100},
        env_backend="native",
    )
    assert "native" in succeed(ppo_atari, **tiny(ppo_atari, total_timesteps=80, **game))
    assert [25 <= length <= 33 for length in read_episodes()[:, 2]] == [
        True
    ] * 2  # its cap leaves out no-ops


def test_native_refuses_settings_that_it_would_ignore():
    settings = tiny(
        ppo_atari, env_id="ALE/Breakout-v5", env_kwargs={"difficulty": 1}, env_backend="native"
    )
    assert "'difficulty'" in refusal(ppo_atari, **settings)


def by_default(env_id="BreakoutNoFrameskip-v4", **changes):
    return tiny(ppo_atari, env_id=env_id, env_backend="auto", **{"stop_at": 16} | changes)


@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "is_native"),
    [
        ("BreakoutNoFrameskip-v4", {}, True),
        ("ALE/Breakout-v5", {"difficulty": 1}, False),
        ("QbertNoFrameskip-v4", {}, False),  # its frames differ only once Q*bert jumps
    ],
)
def test_the_default_is_native_where_the_game_is_the_same(
    monkeypatch, env_id, env_kwargs, is_native
):
    steps, step = [], ppo_atari.NativeGames.step
    monkeypatch.setattr(ppo_atari.NativeGames, "step", lambda *both: steps.append(1) or step(*both))
    output = succeed(ppo_atari, **by_default(env_id, env_kwargs=env_kwargs))
    assert bool(steps) == is_native == (load()["setup"]["backend"] == "native")
    assert ("Not on the faster native backend" in output) != is_native


SKIP = "        env = atari_wrappers.MaxAndSkipEnv(env, FRAME_SKIP)"
YOURS = "    # Your wrappers go here."


@pytest.mark.parametrize(
    "change",
    [
        (SKIP, SKIP.replace("FRAME_SKIP", "2")),
        (SKIP, "        env = gym.wrappers.TimeLimit(env, 10_000)\n" + SKIP),
        ("NoopResetEnv(env, noops)", "NoopResetEnv(env, 100)"),
        ("        if noops:\n", "        if False:\n"),
        (YOURS, "    env = gym.wrappers.StickyAction(env, 0.001)\n" + YOURS),
    ],
    ids=["skip", "inner wrapper", "more no-ops", "no no-ops", "rare change of action"],
)
def test_the_default_leaves_an_edited_game_to_its_wrappers(change):
    mine = import_edited(ppo_atari, change)
    assert not mine.can_play_natively(mine.Args())


def test_a_resume_stays_native_until_the_wrappers_are_edited_and_does_not_go_back():
    train_tiny(ppo_atari, **by_default())
    mine, backends = import_edited(ppo_atari, (SKIP, SKIP.replace("FRAME_SKIP", "3"))), []
    for script, stop_at in [(ppo_atari, 32), (mine, 48), (ppo_atari, 64)]:
        script.train(script.Args(resume="run", stop_at=stop_at))
        backends.append(load()["setup"]["backend"])
    assert [backend == "native" for backend in backends] == [True, False, False]

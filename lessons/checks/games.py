"""The Atari protocol, on the real emulator."""

from typing import Any

import numpy as np

from lessons.checks.expecting import expect, expect_near
from lessons.copies import Copy


def start_game(copy: Copy, env_id: str) -> tuple[Any, Any]:
    env = copy.module.make_env(copy.make_args(env_id=env_id))
    env.reset(seed=0)
    return env, env.unwrapped.ale


def check_frames(copy: Copy) -> None:
    """A step is FRAME_SKIP frames with every style of id, which keeps its sticky actions"""
    for env_id, sticky in {
        "BreakoutNoFrameskip-v4": 0,
        "Breakout-v4": 0,
        "ALE/Breakout-v5": 0.25,
    }.items():
        env, ale = start_game(copy, env_id)
        before = ale.getEpisodeFrameNumber()
        env.step(0)
        frames = ale.getEpisodeFrameNumber() - before
        expect_near(frames, copy.module.FRAME_SKIP, f"the frames in a step of {env_id}")
        found = ale.getFloat("repeat_action_probability")
        expect_near(found, sticky, f"the share of sticky actions in {env_id}")


def check_lives(copy: Copy) -> None:
    """A lost life ends the return and not the game, and rewards are clipped for learning"""
    env, ale = start_game(copy, "SpaceInvadersNoFrameskip-v4")
    rewards: list[float] = []
    rng, terminated = np.random.default_rng(0), False
    while not terminated and len(rewards) < 5000:
        _, reward, terminated, *_ = env.step(rng.integers(6))
        rewards.append(reward)
    expect_near(ale.lives(), 2, "the lives left, of 3, at the first end that the agent is told of")
    env.reset()
    expect_near(ale.lives(), 2, "the lives left after the reset that follows a lost one")
    largest = max(rewards)
    expect(largest < 5, f"a hit pays 5 or more, which must be clipped, and it gave {largest}")


def check_scores(copy: Copy) -> None:
    """The logged score is a whole game's, raw, also when the frame cap ends it"""
    game = {"game": "SpaceInvadersNoFrameskip-v4", "max_num_frames_per_episode": 1400}
    sizes = dict(num_envs=1, num_steps=700, total_timesteps=700, num_minibatches=350)
    args = copy.make_args("Tally", game, **sizes, target_kl=-1.0)  # the update is one small step
    [iteration] = copy.learn(args)
    scores = [score for _, score, _ in iteration.episodes]
    expect(len(scores) >= 2, f"two games ended, and {len(scores)} were logged")
    tallies = [info["tally"] for info in iteration.infos]
    expect_near(scores, tallies, "the logged scores, against the emulator's for each game")
    early = [info for info in iteration.infos if info["episode_frame_number"] < 1400]
    lives = max((info["lives"] for info in early), default=0)
    expect_near(lives, 0, "the lives left in a game that was logged before its frame cap")

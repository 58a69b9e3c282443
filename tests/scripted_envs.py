"""Environments small enough that the right result is known. Load them as scripted_envs:Name-v0."""

import os
import random
import tempfile
import time
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

ACTIONS = {
    "discrete": spaces.Discrete(2),
    "offset": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 5, 3], start=[-4, 0, 7], dtype=np.int32),
    "3-2": spaces.MultiDiscrete([3, 2]),
    "2-3": spaces.MultiDiscrete([2, 3]),
    "mixed": spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))]),
    "multi-2d": spaces.MultiDiscrete([[2, 3], [4, 1]]),
    "binary": spaces.MultiBinary(3),
    "box": spaces.Box(-1, 1, (1,)),
    "narrow": spaces.Box(10, 11, (2,)),
    "lopsided": spaces.Box(np.float32([-1, 0, 3]), np.float32([5, 0.1, 3])),
    "matrix": spaces.Box(-2, 1, (2, 3), np.float64),
    "infinite": spaces.Box(np.float32([-1, -np.inf, 0]), np.float32([1, 1, np.inf])),
    "float32-max": spaces.Box(np.float32([-1, -1]), np.float32([1, np.finfo(np.float32).max])),
    "integer-box": spaces.Box(0, 5, (2,), np.int64),
}
OBSERVATIONS = {
    "box": spaces.Box(-1, 1, (3,)),
    "float64": spaces.Box(-1, 1, (2, 2), np.float64),
    "shifted": spaces.Box(999, 1001, (3,)),
    "discrete": spaces.Discrete(4, start=2),
    "tuple": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]),
    "dict": spaces.Dict(place=spaces.Box(0, 1, (2,), np.float64), keys=spaces.MultiBinary(3)),
    "image": spaces.Box(0, 255, (9, 12, 3), np.uint8),
    "channels-first": spaces.Box(0, 255, (3, 9, 12), np.uint8),
    "stacked-colour": spaces.Box(0, 255, (2, 9, 12, 3), np.uint8),
    "image-and-vector": spaces.Dict(
        image=spaces.Box(0, 255, (9, 12, 3), np.uint8), speed=spaces.Box(0, 1, (1,))
    ),
    "mission": spaces.Dict(place=spaces.Box(0, 1, (2,)), mission=spaces.Space()),
    "codes": spaces.MultiDiscrete([5, 3]),
    "keyed-codes": spaces.Dict(codes=spaces.MultiDiscrete([5, 3]), speed=spaces.Box(0, 1, (1,))),
    "camera": spaces.Box(0, 255, (480, 640, 3), np.uint8),
    "million": spaces.Discrete(10**6),
    "sequence": spaces.Sequence(spaces.Discrete(2)),
}


def block():
    Path("blocked").touch()
    while True:  # Python leaves a signal that comes just before a sleep until the sleep ends
        time.sleep(0.1)


def fail(fault, obs, reward):
    if fault == "bug":
        raise ZeroDivisionError("a bug of the user's")
    if fault == "block":
        block()
    if fault == "chdir":
        os.chdir(tempfile.mkdtemp(dir="."))
    if fault == "rename" and Path("run").exists() and not Path("renamed").exists():
        Path("run").rename("renamed")
        Path("run").mkdir()  # as a second run would
    if fault == "swallow":
        with suppress(BaseException):
            block()
    if fault == "code":
        return obs | {"codes": np.array([5, 0])} if isinstance(obs, dict) else np.array(
            [5, 0]
        ), reward
    if fault == "flatten":
        spaces.flatten(spaces.Discrete(2), 5)
    return obs * np.nan if fault == "observation" else obs, np.inf if fault == "reward" else reward


class Counter(gym.Env):
    """Observes base + step * count in one reused array, and pays 1. With pixels, it is a game."""

    def __init__(self, action="discrete", pixels=False, length=3, end="terminated", step=1, base=0):
        self.action_space = ACTIONS[action]
        self.observation_space = (
            spaces.Box(0, 255, (4, 84, 84), np.uint8) if pixels else spaces.Box(0, 255, (1,))
        )
        self.obs = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        self.length, self.end, self.stride, self.base = length, end, step, base
        if pixels:
            self.ale = CueGame()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        self.obs[:] = self.base
        return self.obs, {}

    def step(self, action):
        self.count += 1
        self.obs[:] = self.base + self.count * self.stride
        over = self.count == self.length
        info = {"episode_frame_number": 4 * self.count}
        return (
            self.obs,
            1.0,
            over and self.end != "truncated",
            over and self.end != "terminated",
            info,
        )


class Spaces(gym.Env):
    """Random observations from any space. It checks each action, and pays its first number."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(
        self, action="discrete", obs="box", length=5, fault=None, fault_at=0, render_mode=None
    ):
        self.action_space, self.observation_space = ACTIONS[action], deepcopy(OBSERVATIONS[obs])
        self.length, self.fault, self.fault_at, self.render_mode, self.steps = (
            length,
            fault,
            fault_at,
            render_mode,
            0,
        )
        if fault == "constructor":
            raise TypeError("a bug of the user's")
        if fault == "space":
            spaces.Box(1, 0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space and action.dtype == self.action_space.dtype, repr(action)
        self.count, self.steps = self.count + 1, self.steps + 1
        # Users' environments do draw from the global generators.
        obs, reward = (
            self.observation_space.sample(),
            float(np.ravel(action)[0]) + random.random() * np.random.rand() / 100,
        )
        if self.steps == self.fault_at:
            obs, reward = fail(self.fault, obs, reward)
            self.length = -1 if self.fault == "stick" else self.length
        return obs, reward, self.count == self.length, False, {}

    def render(self):
        if self.fault == "render" and self.count == 2:
            raise OSError("the camera broke")
        return np.random.randint(0, 255, (32, 32, 3), np.uint8)


class Cue(gym.Env):
    """An image with one bright half. It pays 1 for an action on that side."""

    observation_space = spaces.Box(0, 255, (16, 16, 3), np.uint8)

    def __init__(self, action="box"):
        self.action_space = ACTIONS[action]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        self.image = np.zeros((16, 16, 3), np.uint8)
        self.image[:, 8 * self.side : 8 * self.side + 8] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float((np.ravel(action)[0] > 0) == self.side), True, False, {}


class CueGame(gym.Env):
    """An Atari look-alike with no lives or FIRE. Each frame pays 1 for naming the bright side."""

    observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def __init__(self, frameskip=1, frames=80, fault=None, fault_at=0):
        self.ale, self.frames, self.fault, self.fault_at, self.steps = (
            self,
            frames,
            fault,
            fault_at,
            0,
        )

    def get_action_meanings(self):
        return ["NOOP", "LEFT", "RIGHT"]

    def lives(self):
        return 0

    def getFloat(self, name):
        return 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.side = 0, self.np_random.integers(2)
        self.image = np.zeros((84, 84, 3), np.uint8)
        self.image[:, 42 * self.side : 42 * self.side + 42] = 255
        return self.image, {}

    def step(self, action):
        self.count, self.steps = self.count + 1, self.steps + 1
        reward = float(action == self.side + 1)
        if self.steps == self.fault_at:
            _, reward = fail(self.fault, 0, reward)
        return (
            self.image,
            reward,
            self.count == self.frames,
            False,
            {"episode_frame_number": self.count},
        )


class Untidy(gym.Wrapper):
    """Spaces or CueGame, with one of the habits that real environments have."""

    starts = 0

    def __init__(self, habit, game=False, extra=None, **settings):
        super().__init__(CueGame(**settings) if game else Spaces(**settings))
        self.habit, self.extra = habit, extra
        Untidy.starts += habit == "starts once"
        assert Untidy.starts < 2, "the simulator is already running"

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self.habit == "odd info":
            values = [1, None, "draw", {"by": 2}, np.zeros(2), np.zeros(3), 10**30, lambda: 0, [1]]
            info = info | {
                "winner": values[self.np_random.integers(len(values))],
                "totals": 1,
                "episode": 2,
            }
        if self.habit == "reports" and terminated:
            info = info | {
                "is_success": bool(self.np_random.integers(2)),
                "distance": np.float32(2.5),
                "note": "text",
            }
        return (
            obs,
            np.array([reward]) if self.habit == "array reward" else reward,
            terminated,
            truncated,
            info,
        )

    def close(self):
        if self.habit == "notes its close":
            with open("closed", "a") as notes:
                notes.write("x")


class Side(gym.Env):
    """One step, which pays 1 for naming the side: shown as a sign, or by how a dot moves."""

    def __init__(self, action="discrete", size=1.0, dot=False):
        self.action_space, self.size, self.dot = ACTIONS[action], size, dot
        self.observation_space = (
            spaces.Box(0, 255, (4, 16, 16), np.uint8) if dot else spaces.Box(-1, 1, (1,))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        self.obs = np.float32([(2 * self.side - 1) * self.size])
        if self.dot:  # the same four places either way, so that their average says nothing
            self.obs = np.zeros((4, 16, 16), np.uint8)
            for frame, place in enumerate([0, 4, 8, 12][:: 2 * self.side - 1]):
                self.obs[frame, 4:12, place : place + 4] = 255
        return self.obs, {}

    def step(self, action):
        return self.obs, float((np.ravel(action)[0] > 0) == self.side), True, False, {}


class Playlist(gym.Env):
    """One step. Each reset opens the next recording, which has its pay, whatever the action."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action="discrete", pays=(0, 10, 20, 30, 40), noise=0):
        self.action_space, self.pays, self.noise, self.opened = ACTIONS[action], pays, noise, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.opened += 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        pay = self.pays[self.opened % len(self.pays)] + self.noise * self.np_random.normal()
        return np.zeros(1, np.float32), pay, True, False, {}


class Drawn(gym.Env):
    """One step, which pays what reset drew from the environment's own spaces."""

    def __init__(self, action="discrete"):
        self.action_space, self.observation_space = (
            deepcopy(ACTIONS[action]),
            spaces.Box(-1, 1, (1,)),
        )

    def reset(self, *, seed=None, options=None):
        self.obs = self.observation_space.sample()
        return self.obs, {}

    def step(self, action):
        return (
            self.obs,
            float(self.obs[0] + np.ravel(self.action_space.sample())[0]),
            True,
            False,
            {},
        )


class Quiz(gym.Env):
    """Each of 20 steps asks a two-way question. The last info has the share of right answers."""

    def __init__(self, action="discrete", shows="angle", units=(1, 1), offset=0, pays=(0, 1)):
        self.action_space, self.shows, self.units, self.offset, self.pays = (
            ACTIONS[action],
            shows,
            units,
            offset,
            pays,
        )
        pictures = {"grid": (7, 7, 3), "lamp": (16, 16, 3)}
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        if shows in pictures:
            self.observation_space = spaces.Box(0, 255, pictures[shows], np.uint8)

    def ask(self):
        rng, obs = (
            self.np_random,
            np.zeros(self.observation_space.shape, self.observation_space.dtype),
        )
        self.answer = rng.integers(2)
        if (
            self.shows == "angle"
        ):  # a distance that says nothing, and an angle whose sign is the answer
            obs[:] = (
                np.multiply([rng.random(), (2 * self.answer - 1) * rng.random()], self.units)
                + self.offset
            )
        if self.shows == "grid":  # codes for the floor, the player, and a goal to its left or right
            obs[..., 0], obs[3, 3, 0] = 1, 10
            obs[rng.integers(7), 4 * self.answer + rng.integers(3)] = 8, 1, 0
        if self.shows == "lamp":  # red or green, which are one grey
            obs[4:12, 4:12, self.answer] = 255
        return obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.marks = []
        return self.ask(), {}

    def step(self, action):
        self.marks.append(int((np.ravel(action)[0] > 0) == self.answer))
        return (
            self.ask(),
            self.pays[self.marks[-1]],
            len(self.marks) == 20,
            False,
            {"right": np.mean(self.marks)},
        )


class Verdict(gym.Env):
    """One step, which pays a large constant, less the squared distance of the action from 0.6."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), ACTIONS["box"]

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return (
            np.zeros(1, np.float32),
            20 - (action.item() - 0.6) ** 2,
            True,
            False,
            {"action": action.item()},
        )


class Canvas(Counter):
    """Counter, as a picture that is redrawn in one array."""

    def __init__(self, action="box"):
        super().__init__(action, length=40)
        self.observation_space, self.obs = OBSERVATIONS["image"], np.zeros((9, 12, 3), np.uint8)


class Masked(Spaces):
    """Each part of the action has one legal choice, drawn anew. The last info has no mask."""

    def __init__(self, extra=0):
        super().__init__("multi")
        self.extra = extra

    def draw_mask(self):
        parts = [np.arange(n) == self.np_random.integers(n) for n in self.action_space.nvec]
        return {"action_mask": [*np.concatenate(parts), *[True] * self.extra]}

    def reset(self, **settings):
        return super().reset(**settings)[0], self.draw_mask()

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, reward, terminated, truncated, {} if terminated else self.draw_mask()


gym.register("Untidy-v0", lambda **settings: Untidy(**settings), disable_env_checker=True)
for env in (Counter, Spaces, Cue, CueGame, Side, Playlist, Drawn, Quiz, Verdict, Canvas, Masked):
    gym.register(f"{env.__name__}-v0", env, disable_env_checker=True)

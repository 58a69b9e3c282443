"""Tasks small enough that the right result is known."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from lessons.checks.expecting import expect


class Tiny(gym.Env):
    """Actions of several parts, none counted from 0, show a part that is dropped or misplaced."""

    def __init__(self, continuous: bool = False, parts: bool = False) -> None:
        self.action_space: Any = spaces.Discrete(3, start=-1)
        if parts:
            self.action_space = spaces.MultiDiscrete([2, 4, 3], start=[-1, 0, 2])
        if continuous:
            self.action_space = spaces.Box(np.array([10, -3, 0]), np.array([11, 1, 2]))

    def action_masks(self) -> np.ndarray:
        """All are legal. This is for a copy that needs a mask."""
        return np.ones(gym.spaces.flatdim(self.action_space), bool)

    def read(self, action: Any) -> float:
        """The action's first part, from -1 to 1."""
        space = self.action_space
        expect(action in space, f"the environment got {action}, which is not in {space}")
        first = float(np.ravel(action)[0])
        return 2 * first - 21 if isinstance(space, spaces.Box) else first


class Trail(Tiny):
    """Its course follows from the actions alone, and it shows it in one reused array.

    Episodes last 3, 4 and 2 steps in turn. The first terminates, the second meets a time limit, and
    the third does both.
    """

    def __init__(self, unit: float = 1, offset: float = 0, **settings: bool) -> None:
        super().__init__(**settings)
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
        self.unit, self.offset, self.obs = unit, offset, np.zeros(4)

    def show(self, last: float) -> np.ndarray:
        self.obs[:] = self.count / 2, self.episode % 3 - 1, self.place, last
        self.obs[:] = self.unit * (self.obs + self.offset)
        return self.obs

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        if seed is not None:
            self.episode, self.given_seed = -1, seed
        self.episode, self.count, self.place = self.episode + 1, 0, 0.0
        return self.show(0), {}

    def step(self, action: Any) -> tuple:
        move, kind = self.read(action), self.episode % 3
        self.count, self.place = self.count + 1, self.place + move / 2
        is_over = self.count == (3, 4, 2)[kind]
        reward, info = self.unit * (self.count + move), {"seed": self.given_seed}
        return self.show(move), reward, is_over and kind != 1, is_over and kind != 0, info


class Cue(Tiny):
    """Two steps. The first shows a side; the second pays 1 if the first action went that way."""

    observation_space = spaces.Box(-1, 1, (4,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.side, self.pay = self.np_random.choice([-1, 1]), -1.0
        return np.array([self.side, 1, 0, 0], np.float32), {}

    def step(self, action: Any) -> tuple:
        if self.pay < 0:
            self.pay = float(self.read(action) * self.side > 0)
            return np.array([0, -1, 0, 0], np.float32), 0.0, False, False, {}
        return np.array([0, 0, 1, 0], np.float32), self.pay, True, False, {}


class TinyGame(gym.Env):
    """A task as an emulator would give it: four frames to a step, with no lives, NOOP or FIRE."""

    observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def __init__(self, task: type[Tiny], frameskip: int = 1) -> None:
        self.task, self.ale = task(), self

    def get_action_meanings(self) -> list[str]:
        return ["LEFT", "DOWN", "RIGHT"]

    def lives(self) -> int:
        return 0

    def getFloat(self, name: str) -> float:
        return 0.0

    def draw(self, obs: np.ndarray) -> np.ndarray:
        """A stripe for each number, and one for its negative."""
        stripes = np.clip(127 * np.r_[obs, -obs], 0, 255).astype(np.uint8)
        return np.tile(stripes[np.arange(84) * 8 // 84, None], (84, 1, 3))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.frames, self.image = 0, self.draw(self.task.reset(seed=seed)[0])
        return self.image, {}

    def step(self, action: Any) -> tuple:
        self.frames += 1
        if self.frames % 4:
            return self.image, 0.0, False, False, {}
        obs, reward, terminated, truncated, info = self.task.step(action - 1)
        self.image, info = self.draw(obs), info | {"episode_frame_number": self.frames}
        return self.image, reward, terminated, truncated, info


class Tally(gym.Wrapper):
    """A real game, whose info has the score as counted at the emulator."""

    def __init__(self, game: str, **settings: Any) -> None:
        super().__init__(gym.make(game, **settings))

    def reset(self, **settings: Any) -> tuple:
        self.tally = 0.0
        return self.env.reset(**settings)

    def step(self, action: Any) -> tuple:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.tally += float(reward)
        return obs, reward, terminated, truncated, info | {"tally": self.tally}


def register(name: str, make: Callable[..., gym.Env]) -> None:
    """In a namespace, since a reader's task may have the same name."""
    gym.register(f"lessons/{name}-v0", partial(make), disable_env_checker=True)


register("Trail", Trail)
register("Cue", Cue)
register("TrailGame", partial(TinyGame, Trail))
register("CueGame", partial(TinyGame, Cue))
register("TallyGame", Tally)

"""Tiny tasks for the probes, with all that a change of behaviour could hide behind.

Both kinds of end, rewards of either sign and over 1, readings in raw units and a rare wild one.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Walk(gym.Env):
    """A walk on a line, which pays for staying near the middle and ends at either edge."""

    def __init__(self, continuous: bool, pictures: bool) -> None:
        self.pictures = pictures
        self.action_space = spaces.Discrete(3)
        if continuous:
            self.action_space = spaces.Box(*np.array([[0, -1], [2, 3]], np.float32))
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,))
        if pictures:
            self.observation_space = spaces.Box(0, 255, (12, 12, 3), np.uint8)

    def observe(self) -> np.ndarray:
        if self.pictures:
            picture = self.np_random.integers(60, size=(12, 12, 3), dtype=np.uint8)
            picture[:, round(5.5 + self.place), 0] = 200
            return picture
        glitch = self.np_random.random() < 0.005
        noise = self.np_random.normal() + 1000 * glitch
        return np.array([500 + 30 * self.place, 1e-3 * self.place**2, noise], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-2, 2)
        return self.observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.place += float(np.mean(action)) - 1 + self.np_random.uniform(-1, 1)
        reward = 8 - 5 * abs(self.place)
        return self.observe(), reward, abs(self.place) > 2.5, False, {}


gym.register("Walk-v0", f"{__name__}:Walk", max_episode_steps=7)

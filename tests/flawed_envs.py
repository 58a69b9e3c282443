"""Tasks with the flaws that benchmark.diagnose looks for. Load them as flawed_envs:Name-v0."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

PLACE = [0]


class Corridor(gym.Env):
    """Ten steps left or right of a random start. Each pays 1 on the right half."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)
    for_all = [0]
    starts = 0

    def __init__(self, flaw="", length=10, default=[0]):  # noqa: B006
        self.flaw, self.length = flaw, length
        self.place = {"default": default, "class": self.for_all}.get(flaw, [0])
        Corridor.starts += flaw == "starts once"
        assert Corridor.starts < 2, "the simulator is already running"

    def get_place(self):
        return PLACE if self.flaw == "global" else self.place

    def reset(self, *, seed=None, options=None):
        super().reset(seed=None if self.flaw == "unseeded" else seed)
        draw = np.random.random if self.flaw == "np.random" else self.np_random.random
        self.count, self.get_place()[0] = 0, 4 * draw() - 2
        return self.observe(), {}

    def observe(self):
        return np.float32([0, 0] if self.flaw == "luck" else [self.get_place()[0], self.count])

    def step(self, action):
        self.count += 1
        self.get_place()[0] += 2 * action - 1
        reward = float(self.get_place()[0] > (np.inf if self.flaw == "no pay" else 0))
        reward = self.np_random.normal() if self.flaw == "luck" else reward
        return self.observe(), reward, self.count == self.length, False, {}


class Fading(Corridor):
    """From some step on, nothing pays."""

    steps = 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        return obs, reward * (self.steps < 900), *rest


class Lure(Corridor):
    """Each step right pays 1. Going left all the way would pay 100."""

    def step(self, action):
        obs, _, is_over, *rest = super().step(action)
        self.rights = action + (self.rights if self.count > 1 else 0)
        return obs, float(action) + 100 * (is_over and not self.rights), is_over, *rest


gym.register("Lure-v0", Lure)
gym.register("Corridor-v0", Corridor)
gym.register("Fading-v0", Fading)

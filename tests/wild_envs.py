"""Tasks with a value that could wreck a scale. Load them as wild_envs:Name-v0."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scripted_envs import ACTIONS, Quiz


class Glitch(gym.ObservationWrapper):
    """CartPole, whose angle sensors read 9999 on one step."""

    def __init__(self, at=None):
        super().__init__(gym.make("CartPole-v1"))
        self.at, self.steps, self.observation_space = at, 0, spaces.Box(-np.inf, np.inf, (4,))

    def observation(self, obs):
        self.steps += 1
        return np.float32([*obs[:2], 9999, 9999]) if self.steps == self.at else obs


class Gauge(Quiz):
    """The answer is the sign of a gauge, which may fail. Twelve more readings never vary."""

    def __init__(self, action="discrete", fails=0, steady=100, **settings):
        super().__init__(action, **settings)
        self.fails, self.steady = fails, steady
        self.observation_space = spaces.Box(-np.inf, np.inf, (13,))

    def ask(self):
        gauge = self.np_random.uniform(-1, 1)
        self.answer = int(gauge > 0)
        reading = -9999 if self.np_random.random() < self.fails else gauge
        return np.float32([reading, *[self.steady] * 12])


class Marked(Quiz):
    """The grid of small codes, with a pixel of 255 always or on one step."""

    def __init__(self, action="discrete", at=None):
        super().__init__(action, "grid")
        self.at, self.steps = at, 0

    def ask(self):
        obs, self.steps = super().ask(), self.steps + 1
        if self.at in (self.steps, "always"):
            obs[0, 3, 2] = 255
        return obs


class Switches(Quiz):
    """Six switches, of which the first is the answer, beside many cells of which 20 are set."""

    def __init__(self, action="discrete", cells=54_000):
        super().__init__(action)
        self.observation_space = spaces.MultiBinary(6 + cells)

    def ask(self):
        obs = np.zeros(self.observation_space.shape, np.int8)
        obs[self.np_random.integers(len(obs), size=20)] = 1
        obs[:6] = self.np_random.integers(2, size=6)
        self.answer = obs[0]
        return obs


class Fined(Quiz):
    """One step costs a million."""

    def __init__(self, action="discrete", at=100):
        super().__init__(action)
        self.at, self.steps = at, 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        return obs, -1e6 if self.steps == self.at else reward, *rest


class NewRule(Quiz):
    """The distance gives the answer, and the angle says nothing."""

    def ask(self):
        obs = super().ask()
        self.answer = int(obs[0] > 0.5)
        return obs


class Battery(gym.Env):
    """Each hour of a week, buy or sell at a price that follows the day, and pay a fee."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,))

    def __init__(self, action="box", fee=0, end="truncated"):
        self.action_space, self.fee, self.end = ACTIONS[action], fee, end

    def observe(self):
        angle = 2 * np.pi * self.hour / 24
        self.price = 5 + 3 * np.sin(angle)
        return np.float32([self.charge, self.price, np.cos(angle), self.hour])

    def reset(self, *, seed=None, options=None):
        self.hour, self.charge, self.profit = 0, 0.0, 0.0
        return self.observe(), {}

    def step(self, action):
        wish = action.item() if self.action_space.shape else 2 * action - 1
        bought = np.clip(wish, -self.charge, 8 - self.charge)
        gain = -self.price * bought
        self.hour, self.charge, self.profit = (
            self.hour + 1,
            self.charge + bought,
            self.profit + gain,
        )
        ends = [self.hour == 168 and self.end == end for end in ("terminated", "truncated")]
        return self.observe(), gain - self.fee, *ends, {"profit": self.profit}


for env in (Gauge, Marked, Switches, Fined, NewRule, Battery):
    gym.register(f"{env.__name__}-v0", env, disable_env_checker=True)
gym.register("Glitch-v0", lambda **settings: Glitch(**settings), disable_env_checker=True)

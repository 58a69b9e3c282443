"""Classic tasks that burn 2 ms of CPU a step, to stand in for a slow simulator."""

import time
from typing import Any

import gymnasium as gym

SECONDS_PER_STEP = 0.002


class Slow(gym.Wrapper):
    def step(self, action: Any) -> Any:
        end = time.process_time() + SECONDS_PER_STEP
        while time.process_time() < end:
            pass
        return self.env.step(action)


gym.register("Slow-v0", lambda **settings: Slow(gym.make("CartPole-v1", **settings)))
gym.register("SlowContinuous-v0", lambda **settings: Slow(gym.make("Pendulum-v1", **settings)))

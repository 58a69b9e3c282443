"""CarRacing-v3 with each action held for 8 frames, of which only the last is drawn.

Drawing takes nearly all of CarRacing's time and changes nothing in the game. So this trains the same agent as
`--env-id CarRacing-v3 --action-repeat 8`, sooner:

    python ppo_continuous_beta.py --env-id benchmark.car_racing:FastCarRacing-v3 --action-repeat 1
"""

from typing import Any

import gymnasium as gym
from gymnasium.envs.box2d.car_racing import CarRacing

FRAMES_PER_STEP = 8
FRAMES_PER_EPISODE = 1000  # CarRacing-v3's time limit


class FastCarRacing(CarRacing):
    unseen = False  # whether the agent will skip the frame in progress

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action is None:  # how reset asks for its one frame
            return super().step(action)  # type: ignore[arg-type]
        total = 0.0
        for frame in range(1, FRAMES_PER_STEP + 1):
            self.unseen = frame < FRAMES_PER_STEP
            image, reward, terminated, truncated, info = super().step(action)
            self.unseen = False
            total += reward
            if terminated:
                image = self._render("state_pixels")
                break
        return image, total, terminated, truncated, info

    def _render(self, mode: str) -> Any:
        return None if self.unseen and mode == "state_pixels" else super()._render(mode)


gym.register("FastCarRacing-v3", f"{__name__}:FastCarRacing", max_episode_steps=FRAMES_PER_EPISODE // FRAMES_PER_STEP)

"""CarRacing-v3 with each action held for 8 frames, of which only the last is drawn.

Drawing takes nearly all of CarRacing's time and changes nothing in the game. So this trains the
same agent as `--env-id CarRacing-v3 --action-repeat 8`, sooner:

    python ppo_continuous_beta.py --env-id benchmark.car_racing:FastCarRacing-v3
"""

from typing import Any

import gymnasium as gym
from gymnasium.envs.box2d.car_racing import FPS, PLAYFIELD, CarRacing

FRAMES_PER_STEP = 8
FRAMES_PER_EPISODE = 1000  # CarRacing-v3's time limit


class FastCarRacing(CarRacing):
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action is None:  # how reset asks for its one frame
            return super().step(action)  # type: ignore[arg-type]
        total = 0.0
        for _ in range(FRAMES_PER_STEP - 1):
            reward, ended = self.drive_unseen(*action.tolist())
            total += reward
            if ended:
                return self.step(None)[0], total, True, False, {}
        image, reward, terminated, truncated, info = super().step(action)
        return image, total + reward, terminated, truncated, info

    def drive_unseen(self, steering: float, gas: float, brake: float) -> tuple[float, bool]:
        """One frame by CarRacing's rules, undrawn: its reward, and whether the episode ends."""
        assert self.car
        self.car.steer(-steering)
        self.car.gas(gas)
        self.car.brake(brake)
        self.car.step(1 / FPS)
        self.world.Step(1 / FPS, 180, 60)  # the solver's velocity and position iterations
        self.t += 1 / FPS
        self.reward -= 0.1
        reward, self.prev_reward = self.reward - self.prev_reward, self.reward
        if max(map(abs, self.car.hull.position)) > PLAYFIELD:
            return -100, True
        return reward, self.new_lap or self.tile_visited_count == len(self.track)


gym.register(
    "FastCarRacing-v3",
    f"{__name__}:FastCarRacing",
    max_episode_steps=FRAMES_PER_EPISODE // FRAMES_PER_STEP,
)

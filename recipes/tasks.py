"""Small tasks that only a recipe can learn. Load them as recipes.tasks:Name-v0."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def make_blind_cartpole(**settings: Any) -> gym.Env:
    """CartPole-v1 with its two velocities hidden."""
    env = gym.make("CartPole-v1", **settings)
    return gym.wrappers.TransformObservation(env, lambda obs: obs[::2], spaces.Box(-5, 5, (2,)))


class Dial(gym.Env):
    """One step. It pays up to 1 for choosing a number's sign, and giving its size as a float."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, keyed: bool = False) -> None:
        sign, size = spaces.Discrete(3, start=-1), spaces.Box(0, 1, (1,))
        self.action_space = (
            spaces.Dict(sign=sign, size=size) if keyed else spaces.Tuple([sign, size])
        )

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.number = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.number, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        assert action in self.action_space, action
        sign, size = action.values() if isinstance(action, dict) else action
        return (
            self.number.copy(),
            max(0, 1 - 2 * abs(sign * size - self.number).item()),
            True,
            False,
            {},
        )


class Signpost(gym.Env):
    """One step. An image has a bright side, and a number says whether that or the other pays 1."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (16, 16, 3), np.uint8), swap=spaces.Box(-1, 1, (1,))
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        side, swap = self.np_random.integers(2, size=2)
        image = np.zeros((16, 16, 3), np.uint8)
        image[:, 8 * side : 8 * side + 8] = 255
        self.obs, self.answer = (
            {"image": image, "swap": np.array([2 * swap - 1], np.float32)},
            side ^ swap,
        )
        return self.obs, {}

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict]:
        return deepcopy(self.obs), float(action == self.answer), True, False, {}


class Lock(gym.Env):
    """A combination of 16 presses; a wrong one starts it again. Once open, each step pays 1."""

    observation_space = spaces.Discrete(17)
    action_space = spaces.Discrete(2)
    combination = (1, 0, 0, 1, 1, 1, 0, 1, 0, 0, 0, 1, 0, 1, 1, 0)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.entered = 0
        return self.entered, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        if self.entered < 16:
            self.entered = self.entered + 1 if action == self.combination[self.entered] else 0
        return self.entered, float(self.entered == 16), False, False, {}


class JobShop(gym.Env):
    """Each job visits every machine, in its own order. An action books a job's next visit.

    A finished job is illegal, and choosing one costs 10. Otherwise the return is minus the time
    at which the last job ends. The mask is in the info, or comes from action_masks().
    """

    def __init__(self, jobs: int = 8, machines: int = 5, mask_in_info: bool = True) -> None:
        rng = np.random.default_rng(0)  # the same shop in every episode
        self.routes = np.array([rng.permutation(machines) for _ in range(jobs)])
        self.durations = rng.integers(1, 10, (jobs, machines))
        self.action_space = spaces.Discrete(jobs)
        self.observation_space = spaces.Box(-np.inf, np.inf, (2 * jobs + machines,))
        self.mask_in_info = mask_in_info
        if not mask_in_info:
            self.action_masks = self.list_unfinished

    def list_unfinished(self) -> np.ndarray:
        return self.visits < len(self.machine_free)

    def observe(self) -> tuple[np.ndarray, dict]:
        times = np.r_[self.job_free, self.machine_free] - self.job_free.max()
        info = {"action_mask": self.list_unfinished()} if self.mask_in_info else {}
        return np.r_[self.visits, times].astype(np.float32), info

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        jobs, machines = self.routes.shape
        self.visits, self.job_free = np.zeros((2, jobs), int)
        self.machine_free = np.zeros(machines, int)
        return self.observe()

    def step(self, job: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        cost, before = 10, self.job_free.max()
        if self.list_unfinished()[job]:
            machine = self.routes[job, self.visits[job]]
            start = max(self.job_free[job], self.machine_free[machine])
            end = start + self.durations[job, self.visits[job]]
            self.job_free[job] = self.machine_free[machine] = end
            self.visits[job] += 1
            cost = self.job_free.max() - before
        obs, info = self.observe()
        return obs, -float(cost), not self.list_unfinished().any(), False, info


gym.register("JobShop-v0", f"{__name__}:JobShop", max_episode_steps=1000)
gym.register("Lock-v0", f"{__name__}:Lock", max_episode_steps=20)
gym.register("BlindCartPole-v0", make_blind_cartpole)
gym.register("Dial-v0", f"{__name__}:Dial")
gym.register("Signpost-v0", f"{__name__}:Signpost")

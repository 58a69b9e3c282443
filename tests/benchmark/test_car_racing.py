import gymnasium as gym
import numpy as np
import pytest

pytest.importorskip("Box2D")

FAST = "benchmark.car_racing:FastCarRacing-v3"


def test_it_shows_and_pays_what_car_racing_does_with_repeated_actions():
    fast, stock = gym.make(FAST), gym.wrappers.RepeatAction(gym.make("CarRacing-v3"), 8)
    fast.action_space.seed(0)
    for seed in (1, None):
        np.testing.assert_array_equal(fast.reset(seed=seed)[0], stock.reset(seed=seed)[0])
        for _ in range(10):
            # Light braking, so that the car moves.
            action = fast.action_space.sample() * np.float32([1, 1, 0.1])
            np.testing.assert_equal(fast.step(action), stock.step(action))


def test_leaving_the_field_ends_the_episode_on_the_same_frame():
    outcomes, straight_on = [], np.float32([0, 0.2, 0])  # full throttle would spin the car
    for env in gym.make(FAST), gym.wrappers.RepeatAction(gym.make("CarRacing-v3"), 8):
        env.reset(seed=1)
        steps = [env.step(straight_on)]
        while not any(steps[-1][2:4]):
            steps.append(env.step(straight_on))
        assert steps[-1][2]
        assert steps[-1][0] in env.observation_space
        outcomes.append([step[1:4] for step in steps])
    assert outcomes[0] == outcomes[1]


def test_the_time_limit_is_as_many_frames():
    assert gym.make(FAST).spec.max_episode_steps * 8 == gym.spec("CarRacing-v3").max_episode_steps

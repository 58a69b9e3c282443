import numpy as np
import pytest
from helpers import compute_gae


def random_rollout(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(5, 12), rng.integers(1, 5))
    return [*rng.normal(size=(3, *shape)), *(rng.random((2, *shape)) < 0.2)], rng.random(2)


def direct_sum(rewards, values, next_values, terminated, truncated, gamma, gae_lambda):
    advantages = np.zeros_like(rewards)
    for start, env in np.ndindex(rewards.shape):
        for t in range(start, len(rewards)):
            future = 0 if terminated[t, env] else next_values[t, env]
            delta = rewards[t, env] + gamma * future - values[t, env]
            advantages[start, env] += (gamma * gae_lambda) ** (t - start) * delta
            if terminated[t, env] or truncated[t, env]:
                break
    return advantages


def test_gae_equals_the_direct_sum(script):
    for seed in range(200):
        arrays, factors = random_rollout(seed)
        for gamma, gae_lambda in [factors, (1, 1), (0.9, 0), (0, 0.9)]:
            expected = direct_sum(*arrays, gamma, gae_lambda)
            np.testing.assert_allclose(
                compute_gae(script, *arrays, gamma, gae_lambda), expected, atol=1e-12
            )


@pytest.mark.parametrize(
    ("terminated", "truncated", "last"),
    [(False, False, 4), (False, True, 4), (True, False, -1), (True, True, -1)],
)
def test_gae_worked_example(script, terminated, truncated, last):
    columns = [[0.0, 1.0], [1.0, 2.0], [2.0, 10.0], [False, terminated], [False, truncated]]
    advantages = compute_gae(script, *(np.array(column)[:, None] for column in columns), 0.5, 0.5)
    assert advantages.ravel().tolist() == [last / 4, last]


@pytest.mark.parametrize("flag", [3, 4])
def test_a_reward_reaches_only_its_own_episode(script, flag):
    arrays = [*np.zeros((3, 7, 3)), *np.zeros((2, 7, 3), bool)]
    arrays[flag][2, 1] = True
    arrays[0][5, 1] = 1
    assert np.argwhere(compute_gae(script, *arrays, 0.9, 0.9)).tolist() == [[3, 1], [4, 1], [5, 1]]

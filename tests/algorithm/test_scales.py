"""The scales of observations and rewards, on worked examples."""

import numpy as np
import pytest
from helpers import make_agent


@pytest.fixture
def agent(vector_script):
    return make_agent(vector_script)[0]


@pytest.fixture
def scale(vector_script, agent):
    def scale(rewards, lengths=(1, 2), ended=True, gamma=0.5):
        rewards = np.array(rewards, np.float32)
        ended = np.broadcast_to(ended, rewards.shape)
        rollout = vector_script.Rollout(None, None, rewards, None, ended, ended)
        return agent.scale_rewards(rollout, [(0, 0, length) for length in lengths], gamma)

    return scale


def test_a_mean_skips_masked_entries_and_can_fade(vector_script):
    mean = vector_script.Mean()
    for rows in ([[1, 0], [np.e**2, 0]], [[np.e**4, np.e]]):
        mean.add(np.ma.log(rows))
    assert (mean.value.tolist(), mean.count.tolist()) == (pytest.approx([2, 1]), [3, 1])
    mean.add(np.array([[10, 10]]), memory=2)
    assert mean.value == pytest.approx([6, 5.5])


def test_the_centre_is_the_median_and_the_spread_a_mean_of_capped_distances(agent):
    """The second feature never varies, and the third is too fine for float32."""
    offsets = np.array([-1, 0, 0, 4, 2000])
    agent.measure(np.stack([5 + offsets, 0 * offsets + 7, 1e12 + offsets], 1)[None])
    inputs = agent.normalize(np.array([[5 + 205, 8, 1e12 - 205], [1e30, 1e30, -1e30]]))
    bent = 2 * np.arcsinh(3 / 2)  # three spreads are 1 + 4 + 200, as the geometric mean is 20
    np.testing.assert_allclose(inputs, [[bent, 0, -bent], [10, 0, -10]], rtol=1e-5)
    assert inputs.dtype == np.float32


def test_a_rare_feature_is_not_blown_up(agent):
    agent.measure(np.eye(1000)[None])
    assert agent.normalize(np.eye(1000)).max() == pytest.approx(2 * np.arcsinh(1 / 2))


def test_a_joint_that_often_rests_at_its_stop_is_scaled_by_its_swing(agent):
    angles = np.concatenate([np.linspace(-0.1, 0.1, 600), np.linspace(0, 2, 400)])[:, None]
    agent.measure(angles[None])
    assert 1 < agent.normalize(angles).std() < 1.4  # 2.2 with a geometric mean of distances


def test_a_sample_of_a_large_batch_finds_the_same_spread(agent):
    obs = np.random.default_rng(0).uniform(-1, 1, (64, 16, 6000))
    obs[:, 1::2] *= 5  # a sample of every fourth row meets none of these
    agent.measure(obs)
    assert np.exp(agent.log_spread.value).mean() == pytest.approx(0.5, abs=0.02)


def test_rewards_are_scaled_by_the_root_mean_square_of_their_discounted_sum(agent, scale):
    agent.return_so_far = np.array([4.0])
    scaled = scale(np.ones((3, 1)), ended=[[False], [True], [False]])
    assert scaled.ravel() == pytest.approx(np.ones(3) / np.sqrt((9 + 6.25 + 1) / 3))
    assert agent.return_so_far == [1]


def test_environments_and_batches_are_joined_by_a_geometric_mean_of_those_that_paid(scale):
    assert scale([[0, 0, 0]]).tolist() == [[0, 0, 0]]
    assert scale([[1, 0, 4]])[0] == pytest.approx([0.5, 0, 2])
    assert scale([[0, 0, 0]]).tolist() == [[0, 0, 0]]
    assert scale([[16, 0, 0]])[0] == pytest.approx([4, 0, 0])


@pytest.mark.parametrize("rarity", [1, 1000])
def test_scaling_keeps_different_rewards_apart(scale, rarity):
    rewards = np.zeros((rarity, 2))
    rewards[-1] = 19.9, 20
    low, high = scale(rewards)[-1]
    assert low / high == pytest.approx(0.995)


@pytest.mark.parametrize("pay", [1e-3, 1e3])
def test_the_scale_follows_a_task_that_pays_on_a_new_one(scale, pay):
    for _ in range(500):
        scale(np.ones((4, 16)))
    assert 1 / 3 < [scale(np.full((4, 16), pay)) for _ in range(12)][-1].mean() < 3


def test_a_constant_is_taken_off_only_while_every_episode_is_as_long(vector_script, agent, scale):
    rewards = [[-101, -100, -99]]
    assert scale(rewards, lengths=[5, 5])[0] == pytest.approx([-1, 0, 1])
    assert (scale(rewards, lengths=[6]) < 0).all()
    resumed, _ = make_agent(vector_script)
    resumed.load_state_dict(agent.state_dict())
    assert resumed.lengths_differ


def test_a_steady_cost_stays_a_cost(scale):
    """MountainCar explores because what the critic has not seen looks better."""
    assert scale([[-1, -1]], lengths=[200]).tolist() == [[-1, -1]]

import pytest

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")
pytest.importorskip("mujoco")
pytest.importorskip("Box2D")

from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from benchmark import BenchmarkError, speed, zoo


def test_every_race_has_tuned_settings_that_make_a_model():
    for race in speed.RACES.values():
        model, tuned = zoo.make_model(race["env_id"], 1, "cpu"), zoo.TUNED[race["env_id"]]
        assert (model.n_envs, model.n_steps) == (tuned["envs"], tuned["ppo"]["n_steps"])


def test_schedules_normalising_and_the_network_reach_the_model():
    cartpole, hopper = (zoo.make_model(task, 1, "cpu") for task in ("CartPole-v1", "Hopper-v5"))
    assert (cartpole.lr_schedule(0.25), cartpole.clip_range(0.25)) == pytest.approx((2.5e-4, 0.05))
    assert not isinstance(cartpole.env, VecNormalize) and hopper.env.gamma == 0.999
    layers = hopper.policy.mlp_extractor.policy_net
    assert layers[0].out_features == 256 and isinstance(layers[1], nn.ReLU)


def test_atari_gets_stacked_frames_and_a_convolution():
    model = zoo.make_model("BreakoutNoFrameskip-v4", 1, "cpu")
    assert model.observation_space.shape == (4, 84, 84)
    assert model.policy.features_extractor.cnn[0].out_channels == 32


def test_a_task_that_was_not_tuned_is_refused():
    with pytest.raises(BenchmarkError, match="has no Ant-v5, only CartPole-v1"):
        zoo.make_model("Ant-v5", 1, "cpu")

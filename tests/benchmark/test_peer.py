from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import SubprocVecEnv

import ppo_atari
import ppo_continuous_beta
import ppo_discrete
from benchmark import BenchmarkError, peer

SMALL = "--num-envs 1 --num-steps 64 --total-timesteps 640 --update-epochs 1"


def command(words):
    peer.main(words.split())


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        (ppo_discrete, "--shared-trunk"),
        (ppo_discrete, "--clip-vloss"),  # the script's default, so only typing it asks for it
        (ppo_discrete, "--compile"),
        (ppo_discrete, "--track"),
        (ppo_discrete, "--no-conv"),
        (ppo_discrete, "--init-from run"),
        (ppo_discrete, "--checkpoint-every 5"),
        (ppo_continuous_beta, "--policy-bias 1.0"),
        (ppo_continuous_beta, "--value-learning-rate 0.1"),
        (ppo_atari, "--env-backend native"),
        (ppo_atari, "--precision bfloat16"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(script, flags):
    with pytest.raises(SystemExit, match=f"cannot honour {flags} here"):
        command(f"{script.SCRIPT} {flags}")


def test_a_flag_that_a_script_gains_is_refused_when_it_is_typed():
    args = SimpleNamespace(num_envs=2, new_idea=3)
    peer.check_flags(args, ["--num-envs", "2"])
    with pytest.raises(BenchmarkError, match="cannot honour --new-idea 3"):
        peer.check_flags(args, ["--new_idea=3"])


@pytest.mark.parametrize("high", [1, 255])
def test_images_are_refused_outside_atari(high, monkeypatch):
    space = gym.spaces.Box(0, high, (16, 16, 3), np.uint8)
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: space.low, space)
    monkeypatch.setattr(gym, "make", lambda *_, **__: env)
    with pytest.raises(BenchmarkError, match="on images"):
        peer.make_peer(ppo_discrete, ppo_discrete.Args(num_envs=1))


def test_flags_reach_the_model(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    flags = "--target-kl 0.03 --no-clip-vloss --no-torch-deterministic"
    model = peer.make_peer(ppo_discrete, ppo_discrete.parse_args(flags.split()))
    assert 1.5 * model.target_kl == pytest.approx(0.03)
    assert torch.backends.cudnn.benchmark and not torch.backends.cudnn.deterministic


def test_workers_are_used_for_any_script(monkeypatch):
    space = gym.spaces.Discrete(2)
    monkeypatch.setattr(
        peer, "make_vec_env", lambda _, **given: SimpleNamespace(observation_space=space, **given)
    )
    args = ppo_discrete.Args(env_backend="workers", norm_obs=False, norm_reward=False)
    assert peer.make_peer_envs(ppo_discrete, args).vec_env_cls is SubprocVecEnv


def test_it_stops_where_asked_and_overwrites_no_run(capsys):
    command(f"ppo_discrete {SMALL} --stop-at 100 --exp-name short")
    assert "128 steps" in capsys.readouterr().out
    [table] = Path("runs").glob("*short*/episodes.csv")
    before = table.read_text()
    with pytest.raises(SystemExit, match="already holds a run"):
        command(f"ppo_discrete {SMALL} --run-dir {table.parent}")
    assert table.read_text() == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "name one of"),
        ("ppo_discrete --env-id Misspelt-v0", "Misspelt"),
        ('ppo_discrete --env-kwargs {"wings":2}', "wings"),
        ("ppo_discrete --gamma 2", "--gamma"),
        ("defaults --env-id Misspelt-v0 --run-dir run", "Misspelt"),
    ],
)
def test_a_bad_command_gets_a_sentence(words, cause):
    with pytest.raises(SystemExit, match=f"error: .*{cause}"):
        command(words)


def test_it_has_the_scripts_batch_and_epochs(script):
    model = peer.make_peer(
        script, script.Args(num_envs=2, num_steps=8, num_minibatches=4, update_epochs=3)
    )
    assert (model.n_envs, model.n_steps, model.batch_size, model.n_epochs) == (2, 8, 4, 3)


def test_it_has_as_many_weights_as_the_discrete_script():
    settings = dict(hidden_sizes=(8, 16), num_envs=1, num_steps=8, total_timesteps=8)
    ppo_discrete.train(ppo_discrete.Args(run_dir=Path("run"), **settings))
    saved = torch.load("run/checkpoint.pt")["agent"]
    ours = sum(value.numel() for name, value in saved.items() if name.endswith(("weight", "bias")))
    model = peer.make_peer(ppo_discrete, ppo_discrete.Args(**settings))
    assert ours == sum(value.numel() for value in model.policy.parameters())


def test_at_its_defaults_it_is_given_no_setting_of_ours(monkeypatch):
    monkeypatch.setattr(peer, "PPO", Mock())
    command("defaults --env-id Acrobot-v1 --seed 2 --device cpu --run-dir run")
    peer.PPO.assert_called_once_with("MlpPolicy", "Acrobot-v1", seed=2, device="cpu")

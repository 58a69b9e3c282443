import sys
from pathlib import Path

import pytest
import torch
from stable_baselines3.common.vec_env import SubprocVecEnv

import ppo_atari
import ppo_continuous_beta
import ppo_discrete
from benchmark import peer
from benchmark.suites import BenchmarkError

SMALL = "--num-envs 1 --num-steps 64 --total-timesteps 640 --update-epochs 1"


def command(monkeypatch, words):
    monkeypatch.setattr(sys, "argv", ["peer", *words.split()])
    peer.main()


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        (ppo_discrete, "--shared-trunk"),
        (ppo_discrete, "--clip-vloss"),  # the script's default, so only typing it asks for it
        (ppo_discrete, "--compile"),
        (ppo_discrete, "--track"),
        (ppo_discrete, "--resume run"),
        (ppo_discrete, "--checkpoint-every 5"),
        (ppo_continuous_beta, "--policy-bias 1.0"),
        (ppo_continuous_beta, "--value-learning-rate 0.1"),
        (ppo_atari, "--env-backend native"),
        (ppo_atari, "--precision bfloat16"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(script, flags):
    with pytest.raises(BenchmarkError, match=f"cannot honour {flags} here"):
        peer.make_peer(script, script.parse_args(flags.split()))


def test_flags_reach_the_model(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    flags = "--target-kl 0.03 --no-clip-vloss --no-torch-deterministic"
    model = peer.make_peer(ppo_discrete, ppo_discrete.parse_args(flags.split()))
    assert 1.5 * model.target_kl == pytest.approx(0.03)
    assert torch.backends.cudnn.benchmark and not torch.backends.cudnn.deterministic


def test_workers_are_used_for_any_script(monkeypatch):
    monkeypatch.setattr(peer, "make_vec_env", lambda *_, vec_env_cls, **__: vec_env_cls)
    args = ppo_discrete.Args()
    args.env_backend = "workers"
    assert peer.make_peer_envs(ppo_discrete, args) is SubprocVecEnv


def test_it_stops_where_asked_and_overwrites_no_run(monkeypatch, capsys):
    command(monkeypatch, f"ppo_discrete {SMALL} --stop-at 100 --exp-name short")
    assert "128 steps" in capsys.readouterr().out
    [table] = Path("runs").glob("*short*/episodes.csv")
    before = table.read_text()
    with pytest.raises(SystemExit, match="already holds a run"):
        command(monkeypatch, f"ppo_discrete {SMALL} --run-dir {table.parent}")
    assert table.read_text() == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "name one of"),
        ("ppo_discrete --env-id Misspelt-v0", "Misspelt"),
        ("ppo_discrete --gamma 2", "--gamma"),
        ("ppo_discrete --shared-trunk", "--shared-trunk"),
    ],
)
def test_a_bad_command_gets_a_sentence(monkeypatch, words, cause):
    with pytest.raises(SystemExit, match=f"error: .*{cause}"):
        command(monkeypatch, words)

"""Flags as people type them."""

import pytest
from command_line import refusal, succeed
from helpers import load, tiny, train_tiny

import ppo_atari


def complaint(script, words, capsys):
    with pytest.raises(SystemExit):
        script.parse_args(words)
    return " ".join(capsys.readouterr().err.replace("│", " ").split())


@pytest.mark.parametrize("text", ["1e6", "1E6", "1_000_000", "1000000.0", "01000000", "0.1e7"])
def test_a_whole_number_may_be_spelt_as_a_float(script, text):
    args = script.parse_args(["--total-timesteps", text, f"--stop-at={text}"])
    assert repr((args.total_timesteps, args.stop_at)) == "(1000000, 1000000)"


@pytest.mark.parametrize("text", ["1.5", "1e-3", "inf", "nan", "1,000", "1M", ""])
def test_any_other_number_is_refused(script, text, capsys):
    assert "is not a whole number" in complaint(script, ["--total-timesteps", text], capsys)


def test_cleanrls_habits_work(script):
    args = script.parse_args(
        [
            "--cuda",
            "False",
            "--save-model",
            "--anneal_lr=false",
            "--track",
            "True",
            "--exp-name",
            "False",
        ]
    )
    assert (args.cuda, args.anneal_lr, args.track, args.exp_name) == (False, False, True, "False")
    assert "track" in args.given


def test_env_kwargs_may_be_json_or_python(script, capsys):
    for text in ["{'is_slippery': True, 'map': None}", ' {"is_slippery": true, "map": null}']:
        assert script.parse_args(["--env-kwargs", text]).env_kwargs == {
            "is_slippery": True,
            "map": None,
        }
    assert 'is not like {"size": 5}' in complaint(
        script, ["--env-kwargs", "{is_slippery: true}"], capsys
    )


def test_a_folder_and_its_checkpoint_stand_for_each_other(script):
    train_tiny(script, stop_at=32)
    succeed(script, resume="run/checkpoint.pt")
    assert load()["global_step"] == 64
    by_folder, by_file = (
        script.evaluate(script.Args(evaluate=path)) for path in ("run", "run/checkpoint.pt")
    )
    assert by_folder == by_file
    assert "takes a run's folder" in refusal(script, resume="run/best.pt")


def test_a_checkpoint_of_another_game_names_both(capsys):
    train_tiny(ppo_atari, env_id="ALE/Pong-v5", total_timesteps=16)
    for source in ("evaluate", "resume", "init_from"):
        with pytest.raises(ppo_atari.RunError, match="Pong.*Breakout"):
            call = ppo_atari.evaluate if source == "evaluate" else ppo_atari.train
            call(ppo_atari.Args(**{source: "run"}, env_id="ALE/Breakout-v5"))
    ppo_atari.load_agent("run", env_id="ALE/SpaceInvaders-v5")  # it has the same six actions
    assert "trained on ALE/Pong-v5, and now plays ALE/SpaceInvaders-v5" in capsys.readouterr().out


def test_any_name_is_printed_in_any_encoding(script):
    setup = "import sys; sys.stdout.reconfigure(encoding='cp1252', errors='strict')"
    assert r"\u03bb" in succeed(script, setup=setup, **tiny(script, exp_name="λ", run_dir=None))

"""Environments as people really write them."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from command_line import refusal, succeed
from helpers import (
    ACTION,
    build_agent,
    edit,
    is_atari,
    load,
    read_curves,
    read_episodes,
    same_weights,
    scripted,
    spy,
    tiny,
    train_tiny,
)
from scripted_envs import Untidy

import ppo_atari
import ppo_continuous_beta
import ppo_discrete


def untidy(script, habit, **env_kwargs):
    own = {"game": True, "frames": 40} if is_atari(script) else {"action": ACTION[script.SCRIPT]}
    return {"env_id": "scripted_envs:Untidy-v0", "env_kwargs": {"habit": habit} | own | env_kwargs}


def side(script, **env_kwargs):
    env = {
        "env_id": "scripted_envs:Side-v0",
        "env_kwargs": {"action": ACTION[script.SCRIPT]} | env_kwargs,
    }
    return env | dict(num_steps=32, total_timesteps=1600, update_epochs=4, learning_rate=3e-3)


@pytest.mark.parametrize("backend", ["serial", "workers"])
def test_nothing_in_an_info_stops_a_run(script, backend):
    summary = train_tiny(
        script, **untidy(script, "odd info"), num_envs=4, total_timesteps=128, env_backend=backend
    )
    assert summary.global_step == 128 and summary.episodic_returns


def test_env_kwargs_reach_the_environment_untouched(script, monkeypatch):
    seen, init = [], Untidy.__init__
    monkeypatch.setattr(
        Untidy, "__init__", lambda env, **given: seen.append(given["extra"]) or init(env, **given)
    )
    extra = {"goal": (1, 1), (0, 2): [3]}
    train_tiny(script, **untidy(script, "none", extra=extra), stop_at=16)
    script.train(script.Args(resume="run"))
    script.evaluate(script.Args(evaluate="run", eval_episodes=1))
    assert all(value == extra for value in seen) and seen


def test_what_a_checkpoint_cannot_hold_is_said_and_can_be_passed_again(script, capsys):
    env = untidy(script, "none", extra=lambda: 1)
    train_tiny(script, **env, stop_at=16)
    assert "a checkpoint cannot hold env_kwargs extra" in capsys.readouterr().out
    with pytest.raises(script.RunError, match="env-kwargs .* pass it again"):
        script.train(script.Args(resume="run"))
    assert script.train(script.Args(resume="run", env_kwargs=env["env_kwargs"])).global_step == 64
    assert script.load_agent("run", env_kwargs=env["env_kwargs"])[1].env_kwargs == env["env_kwargs"]


@pytest.mark.parametrize(
    ("script", "first", "second", "names"),
    [
        (ppo_discrete, {"action": "3-2"}, {"action": "2-3"}, r"nvec=\[3, 2\].*nvec=\[2, 3\]"),
        (
            ppo_discrete,
            {"obs": "float64"},
            {"obs": "discrete"},
            r"Box\(shape=\[2, 2\]\).*Discrete\(n=4",
        ),
        (
            ppo_continuous_beta,
            {"action": "narrow"},
            {"action": "lopsided"},
            r"low=\[10.0, 10.0\].*low=\[-1.0",
        ),
    ],
)
def test_changed_spaces_are_refused_by_name(script, first, second, names):
    train_tiny(script, env_kwargs=first)
    for call, source in [(script.evaluate, "evaluate"), (script.train, "init_from")]:
        with pytest.raises(script.RunError, match=names):
            call(script.Args(**{source: "run"}, env_kwargs=second))


def test_init_from_starts_a_new_run_from_the_weights_and_statistics(script):
    network = {} if is_atari(script) else {"hidden_sizes": (5,), "norm_obs": True}
    train_tiny(script, run_dir="first", **network)
    train_tiny(
        script,
        init_from="first",
        learning_rate=0,
        total_timesteps=16,
        seed=2,
        **untidy(script, "none"),
    )
    first, second = load("first/checkpoint.pt"), load()
    weights = {name: value for name, value in first["agent"].items() if "_extra_" not in name}
    assert same_weights({"agent": weights}, second)
    assert (second["global_step"], second["optimizer"][1]["step"]) == (16, 2) and first[
        "run_id"
    ] != second["run_id"]
    assert is_atari(script) or second["agent"]["centre._extra_state"][1].tolist() == [5] * 3


@pytest.mark.parametrize("backend", ["serial", "native"])
def test_a_game_with_no_noop_trains(backend):
    assert (
        train_tiny(
            ppo_atari, env_id="ALE/Backgammon-v5", env_backend=backend, total_timesteps=16
        ).global_step
        == 16
    )


def test_frames_that_the_user_stacked_keep_their_order(vector_script):
    summary = train_tiny(vector_script, **side(vector_script, dot=True))
    assert np.mean(summary.episodic_returns[-200:]) > 0.9


@pytest.mark.parametrize(
    ("obs", "line"),
    [
        ("image", "is an image"),
        (
            "image-and-vector",
            "Dict(image: Box(shape=[9, 12, 3]), speed: Box(shape=[1])) is flattened",
        ),
        ("box", "Box(shape=[3]) is flattened"),
    ],
)
def test_one_line_says_what_became_of_the_observation(vector_script, obs, line, capsys):
    train_tiny(vector_script, env_kwargs={"obs": obs}, norm_obs=False, total_timesteps=16)
    assert line in capsys.readouterr().out


def test_a_key_that_is_not_numbers_is_named_with_a_remedy_that_works(vector_script):
    setup = "import gymnasium; gymnasium.Space.sample = lambda _: 'go to the door'"
    settings = tiny(vector_script, env_kwargs={"obs": "mission"})
    message = refusal(vector_script, setup=setup, **settings)
    assert "'mission' has no fixed size" in message and "FilterObservation" in message
    place, remedy = (
        "    # Your wrappers go here.",
        "    env = gym.wrappers.FilterObservation(env, ['place'])\n",
    )
    succeed(edit(vector_script, (place, remedy + place)), setup=setup, **settings)


def test_a_simulator_that_starts_once_trains(vector_script, monkeypatch):
    monkeypatch.setattr(Untidy, "starts", 0)
    assert (
        train_tiny(vector_script, **untidy(vector_script, "starts once"), num_envs=1).global_step
        == 64
    )
    monkeypatch.setattr(Untidy, "starts", 0)
    assert len(vector_script.evaluate(vector_script.Args(evaluate="run"))) == 10


def test_a_reward_in_an_array_counts_as_its_number(script):
    summaries = [
        train_tiny(script, **untidy(script, habit), run_dir=habit)
        for habit in ("array reward", "none")
    ]
    assert summaries[0].episodic_returns == summaries[1].episodic_returns != []
    assert (
        len(
            set(
                map(
                    tuple,
                    (
                        script.evaluate(script.Args(evaluate=name))
                        for name in ("array reward", "none")
                    ),
                )
            )
        )
        == 1
    )


@pytest.mark.parametrize("backend", ["serial", "workers"])
@pytest.mark.parametrize("obs", ["codes", "keyed-codes"])
def test_an_observation_outside_its_space_stops_the_run(vector_script, obs, backend):
    with pytest.raises(vector_script.RunError, match=r"\[5 0\] is not in MultiDiscrete\(\[5 3\]\)"):
        train_tiny(
            vector_script,
            env_kwargs={"obs": obs, "fault": "code", "fault_at": 3},
            env_backend=backend,
        )


def test_an_environment_that_draws_from_its_spaces_repeats(vector_script):
    first, again = (
        train_tiny(vector_script, **scripted(vector_script, "Drawn"), run_dir=name) for name in "ab"
    )
    assert (
        first.episodic_returns == again.episodic_returns and len(set(first.episodic_returns)) == 64
    )
    played, replayed = (vector_script.evaluate(vector_script.Args(evaluate="a")) for _ in range(2))
    assert played == replayed


def test_the_beta_script_trains_on_a_game_with_continuous_actions():
    game = dict(env_id="ale_py:ALE/Pong-v5", env_kwargs={"continuous": True})
    assert train_tiny(ppo_continuous_beta, **game, total_timesteps=16).global_step == 16


def test_tiny_observations_are_normalised_as_well_as_large_ones(vector_script):
    small, large = (
        train_tiny(
            vector_script,
            **side(vector_script, size=size) | {"total_timesteps": 640},
            norm_obs=True,
            run_dir=str(size),
        )
        for size in (1e-6, 1.0)
    )
    assert (
        small.episodic_returns == large.episodic_returns
        and np.mean(small.episodic_returns[-100:]) > 0.7
    )


@pytest.mark.parametrize("obs", ["discrete", "box", "float64", "tuple", "dict", "image"])
def test_predict_takes_a_batch(vector_script, obs):
    train_tiny(vector_script, env_kwargs={"obs": obs}, total_timesteps=16)
    agent, _ = vector_script.load_agent("run")
    space = agent.observation_space
    rows = [space.sample() for _ in range(3)]
    batch = gym.vector.utils.concatenate(space, rows, gym.vector.utils.create_empty_array(space, 3))
    for several in (rows, batch):
        np.testing.assert_allclose(
            agent.predict(several), [agent.predict(row) for row in rows], atol=1e-6, strict=True
        )


def test_atari_predict_takes_a_batch():
    train_tiny(ppo_atari, total_timesteps=16)
    agent, _ = ppo_atari.load_agent("run")
    rows = [agent.observation_space.sample() for _ in range(3)]
    assert agent.predict(rows).tolist() == [agent.predict(row) for row in rows]


def test_a_state_dict_carries_the_observation_statistics(vector_script):
    train_tiny(vector_script, env_kwargs={"obs": "shifted"}, norm_obs=True, learning_rate=0.01)
    agent, args = vector_script.load_agent("run")
    torch.save(agent.state_dict(), "weights.pt")
    fresh, rows = build_agent(vector_script, args), np.random.uniform(999, 1001, (30, 3))
    fresh.load_state_dict(torch.load("weights.pt"))
    assert (fresh.predict(rows) == agent.predict(rows)).all() and len(
        np.unique(agent.predict(rows))
    ) > 1


def test_numbers_in_the_last_info_are_logged_and_success_is_printed(script, monkeypatch, capsys):
    train_tiny(script, **untidy(script, "reports"))
    curves, steps = read_curves(), read_episodes()[:, 0].tolist()
    assert curves["info/is_success"][:, 0].tolist() == steps and set(
        curves["info/is_success"][:, 1]
    ) == {0, 1}
    assert set(curves["info/distance"][:, 1]) == {2.5} and "info/note" not in curves
    played = spy(monkeypatch, Untidy, "step")
    script.evaluate(script.Args(evaluate="run"))
    successes = [result[4]["is_success"] for _, result in played if result[2]]
    assert f"Success rate: {np.mean(successes):.0%}" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_learn_exactly_what_one_process_does(script, method):
    if method not in pytest.importorskip("multiprocessing").get_all_start_methods():
        pytest.skip(f"no {method} here")
    if method == "spawn" and script is ppo_continuous_beta:
        pytest.skip("the discrete script has the same code, and each spawn imports torch")
    setup = f"import multiprocessing; multiprocessing.set_start_method({method!r}, force=True)"
    env = (
        {"env_kwargs": {"frames": 44}}
        if is_atari(script)
        else {"env_id": script.Args.env_id, "env_kwargs": {"max_episode_steps": 9}}
    )
    succeed(script, setup=setup, **tiny(script, env_backend="workers", **env))
    serial = train_tiny(script, run_dir="serial", **env)
    assert (
        same_weights(load(), load("serial/checkpoint.pt"))
        and load()["setup"]["backend"] == "workers"
    )
    assert load()["recent_returns"] == serial.episodic_returns != []


def test_workers_draw_their_own_global_numbers_and_close_their_environments():
    settings = untidy(ppo_discrete, "notes its close", length=1) | {
        "env_backend": "workers",
        "total_timesteps": 16,
    }
    first, again = (
        train_tiny(ppo_discrete, **settings, run_dir=name).episodic_returns for name in "ab"
    )
    assert first == again and len({round(score % 1, 9) for score in first}) == 16
    assert Path("closed").read_text() == "x" * 2 * 3  # Gymnasium makes one more, to read the spaces


@pytest.mark.parametrize(("cores", "backend"), [(2, "serial"), (8, "workers")])
def test_atari_takes_workers_when_there_are_cores_for_them(monkeypatch, cores, backend):
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    assert ppo_atari.choose_backend(ppo_atari.Args()) == backend

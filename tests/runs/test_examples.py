import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import edit, import_edited, same_weights, train_tiny, watch_iterations

import ppo_atari
import ppo_continuous_beta
import ppo_discrete
from examples import evaluate_while_training, export_onnx


@pytest.mark.parametrize(
    ("script", "env_kwargs"),
    [
        (ppo_discrete, {"obs": "shifted", "action": "multi"}),
        (ppo_continuous_beta, {"obs": "shifted", "action": "lopsided"}),
        pytest.param(ppo_discrete, {"obs": "dict", "action": "offset"}, marks=pytest.mark.slow),
        pytest.param(
            ppo_continuous_beta, {"obs": "image", "action": "matrix"}, marks=pytest.mark.slow
        ),
        (ppo_atari, {}),
    ],
)
def test_an_exported_policy_agrees_with_predict(script, env_kwargs):
    runtime = pytest.importorskip("onnxruntime")
    settings = (
        {"precision": "bfloat16"}
        if script is ppo_atari
        else {"norm_obs": True, "learning_rate": 0.01}
    )
    train_tiny(script, env_kwargs=env_kwargs, total_timesteps=32, **settings)
    export_onnx.main(script.SCRIPT, Path("run"), Path("policy.onnx"))
    agent, _ = script.load_agent("run", **{"precision": "float32"} if script is ppo_atari else {})
    rows = [agent.observation_space.sample() for _ in range(30)]
    inputs = (
        rows
        if script is ppo_atari
        else [gym.spaces.flatten(agent.observation_space, row) for row in rows]
    )
    [actions] = runtime.InferenceSession("policy.onnx").run(None, {"obs": np.float32(inputs)})
    np.testing.assert_allclose(actions, agent.predict(rows), atol=1e-5)
    assert actions.shape == agent.predict(rows).shape


def test_a_copy_is_exported_by_its_path_with_the_order_of_its_inputs_parts():
    runtime = pytest.importorskip("onnxruntime")
    mine = import_edited(ppo_discrete, ("nn.Tanh()", "nn.ELU()"))
    train_tiny(mine, env_kwargs={"obs": "dict"}, total_timesteps=32, learning_rate=0.01)
    export_onnx.main("mine.py", Path("run"), Path("policy.onnx"))
    session, (agent, _) = runtime.InferenceSession("policy.onnx"), mine.load_agent("run")
    parts = json.loads(session.get_modelmeta().custom_metadata_map["obs_parts"])
    assert {part["path"][0]: part["size"] for part in parts} == {"place": 2, "keys": 3}
    rows = [agent.observation_space.sample() for _ in range(30)]
    inputs = [np.concatenate([row[part["path"][0]] for part in parts]) for row in rows]
    assert (session.run(None, {"obs": np.float32(inputs)})[0] == agent.predict(rows)).all()


def test_a_copy_that_the_export_would_not_follow_is_refused():
    mine = import_edited(ppo_discrete, ("2 * np.arcsinh(", "-2 * np.arcsinh("))
    train_tiny(mine, total_timesteps=16)
    with pytest.raises(SystemExit, match="acts in its own way"):
        export_onnx.main("mine.py", Path("run"), Path("policy.onnx"))
    with pytest.raises(SystemExit, match="nowhere.py is not a .py file"):
        export_onnx.main("nowhere.py", Path("run"), Path("policy.onnx"))


def test_the_other_examples_take_a_copy_of_any_script(capsys):
    pytest.importorskip("optuna")
    from examples import optuna_search

    announce = "    device = set_up(args)\n", "    device = set_up(args)\n    print('mine')\n"
    edit(ppo_continuous_beta, announce, ("num_envs: int = 16", "num_envs: int = 2"))
    assert optuna_search.main("mine.py", steps=512, trials=1).best_value < -500  # on Pendulum
    assert evaluate_while_training.main("mine.py", steps=256, every=256, episodes=1)[256] < -500
    assert capsys.readouterr().out.count("mine\n") == 2


def test_the_search_stops_a_pruned_trial_early(monkeypatch):
    pytest.importorskip("optuna")
    from examples import optuna_search

    iterations = watch_iterations(monkeypatch, ppo_discrete)
    study = optuna_search.main(steps=2048, trials=6)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    assert len(iterations) == sum(len(trial.intermediate_values) for trial in study.trials) < 6 * 4


def test_evaluating_during_training_changes_nothing_that_is_learnt(monkeypatch):
    iterations = watch_iterations(monkeypatch, ppo_discrete)
    assert list(evaluate_while_training.main(steps=2048, every=1000, episodes=2)) == [1024, 2048]
    assert not evaluate_while_training.main(steps=2048, every=10**6)
    assert same_weights(
        *({"agent": iteration.agent.state_dict()} for iteration in (iterations[1], iterations[3]))
    )

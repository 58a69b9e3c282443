"""Users' own environments and mistakes, through the command line."""

import sys
from pathlib import Path

import pytest
import torch
from command_line import Command, refusal, succeed
from helpers import (
    VECTOR_SCRIPTS,
    import_edited,
    load,
    read_episodes,
    tiny,
    train_tiny,
    watch_iterations,
)

import ppo_atari
import ppo_continuous_beta
import ppo_discrete


@pytest.mark.parametrize(
    "obs", ["discrete", "tuple", "dict", "float64", "image", "channels-first", "stacked-colour"]
)
def test_structured_observations(vector_script, obs, monkeypatch):
    train_tiny(vector_script, env_kwargs={"obs": obs}, norm_obs=True, stop_at=32)
    iterations = watch_iterations(monkeypatch, vector_script)
    vector_script.train(vector_script.Args(resume="run"))
    agent, batch = iterations[0].agent, iterations[0].batch
    assert torch.float64 not in {
        tensor.dtype for tensor in [*batch, *agent.parameters(), *agent.buffers()]
    }
    assert len(vector_script.evaluate(vector_script.Args(evaluate="run/best.pt"))) == 10


@pytest.mark.parametrize(
    ("script", "action"),
    [(ppo_discrete, action) for action in ("offset", "multi", "multi-2d", "binary")]
    + [(ppo_continuous_beta, action) for action in ("narrow", "lopsided", "matrix")],
)
def test_every_action_is_in_the_space(script, action):
    # The environment checks each one.
    succeed(script, **tiny(script, env_kwargs={"action": action}))
    assert len(read_episodes()) == len(
        script.evaluate(script.Args(evaluate="run/best.pt", eval_episodes=12))
    )


def test_images_are_stacked_and_actions_repeated():
    settings = dict(
        env_kwargs={"obs": "image", "length": 6}, frame_stack=3, action_repeat=2, greyscale=True
    )
    assert set(train_tiny(ppo_continuous_beta, **settings).episodic_lengths) == {3}
    assert ppo_continuous_beta.load_agent("run/best.pt")[0].observation_space.shape == (3, 9, 12)


@pytest.mark.parametrize(
    ("script", "changes", "reason"),
    [
        (ppo_continuous_beta, {"env_kwargs": {"action": "infinite"}}, "dimensions [1, 2]"),
        (ppo_continuous_beta, {"env_kwargs": {"action": "float32-max"}}, "dimensions [1]"),
        (ppo_continuous_beta, {"env_kwargs": {"action": "integer-box"}}, "needs ppo_discrete.py"),
        (ppo_continuous_beta, {"env_kwargs": {"obs": "sequence"}}, "no fixed size"),
        (ppo_continuous_beta, {"env_id": "CartPole-v1"}, "needs ppo_discrete.py"),
        (ppo_continuous_beta, {"action_repeat": 2}, "--action-repeat are for images"),
        (ppo_continuous_beta, {"hidden_sizes": (8, 0)}, "--hidden-sizes"),
        (ppo_continuous_beta, {"policy_bias": "nan"}, "--policy-bias"),
        (ppo_continuous_beta, {"concentration_power": 0}, "--concentration-power"),
        (ppo_discrete, {"env_id": "Pendulum-v1"}, "needs ppo_continuous_beta.py"),
        (ppo_discrete, {"env_kwargs": {"action": "mixed"}}, "recipes/mixed-actions.diff"),
        (ppo_discrete, {"env_id": "CartPol-v1"}, "Did you mean: `CartPole`"),
        (ppo_discrete, {"env_id": "FrozenLake-v1", "env_kwargs": {"map_name": "5x5"}}, "5x5"),
        (ppo_discrete, {"env_id": "ALE/Pong-v5"}, "ppo_atari.py"),
        (ppo_discrete, {"env_id": "MinAtar/Breakout-v1"}, "Namespace MinAtar not found"),
        (ppo_discrete, {"env_id": "ale_py:BreakoutNoFrameskip-v4"}, "ppo_atari.py"),
        (ppo_atari, {"env_id": "CartPole-v1"}, "needs ppo_discrete.py"),
        (ppo_atari, {"env_id": "BrekoutNoFrameskip-v4"}, "Did you mean: `BreakoutNoFrameskip`"),
        (ppo_atari, {"env_id": "ALE/Pong-v5", "env_kwargs": {"mode": 99}}, "game mode"),
        (ppo_atari, {"env_id": "ALE/Pong-v5", "env_kwargs": {"frameskip": 4}}, "frameskip"),
        (ppo_atari, {"env_id": "ALE/Pong-v5", "env_kwargs": {"obs_type": "ram"}}, "RGB"),
    ],
)
def test_what_a_script_cannot_train_on_is_refused(script, changes, reason):
    assert reason in refusal(script, **tiny(script, **changes))
    assert not list(Path().glob("run/[!.]*"))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"num_minibatches": 3}, "--num-minibatches cannot split"),
        ({"num_minibatches": 16}, "--num-minibatches cannot split"),
        ({"total_timesteps": 15}, "--total-timesteps is less than"),
        ({"num_envs": 0}, "--num-envs"),
        ({"num_steps": -1}, "--num-steps"),
        ({"gamma": 1.5}, "--gamma"),
        ({"learning_rate": "nan"}, "--learning-rate"),
        ({"seed": -1}, "--seed"),
        ({"device": "gpu"}, "--device gpu"),
        ({"render": True}, "--render needs --evaluate"),
        ({"env_id": "no_such_module:Grid-v0"}, "no_such_module"),
        ({"eval_episodes": 10**12}, "--eval-episodes must be from 1 to a million"),
        ({"eval_episodes": 3}, "--eval-episodes needs --evaluate"),
        ({"env_id": "a:b:c"}, "--env-id"),
        ({"env_kwargs": {"colour": 1}}, "'colour'"),
        ({"num_envs": 10**6, "num_steps": 10**6, "total_timesteps": 10**12}, "lower --num-envs"),
        ({"run_dir": Path(__file__, "run")}, "test_inputs.py"),
    ],
    ids=str,
)
def test_a_bad_flag_is_refused_by_name(script, changes, reason):
    assert reason in refusal(script, **tiny(script, **changes))
    assert not list(Path().glob("run/[!.]*"))


@pytest.mark.parametrize("text", ["{size: 5}", "[5]"])
def test_env_kwargs_must_be_a_json_object(script, text):
    command = Command(script, env_kwargs=text)
    assert command.finish() > 0
    assert "--env-kwargs" in command.output and "Traceback" not in command.output


def test_a_missing_extra_names_the_install_command():
    setup = "import sys; sys.modules['mujoco'] = None"
    assert 'pip install "gymnasium[mujoco]"' in refusal(
        ppo_continuous_beta, setup=setup, env_id="Hopper-v5"
    )


def test_the_real_step_total_is_printed(script):
    assert "step 0 of 32," in succeed(script, **tiny(script, total_timesteps=47))


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_a_number_that_is_not_finite_stops_the_run(vector_script, fault):
    settings = tiny(vector_script, env_kwargs={"fault": fault, "fault_at": 19}, checkpoint_every=16)
    assert f"the {fault} is NaN or infinite at step 36" in refusal(vector_script, **settings)
    assert load()["global_step"] == 32


def test_clipping_does_not_hide_an_infinite_atari_reward():
    settings = tiny(ppo_atari, env_kwargs={"fault": "reward", "fault_at": 100}, total_timesteps=160)
    assert "the reward is NaN or infinite at step" in refusal(ppo_atari, **settings)


def test_a_loss_that_blows_up_stops_the_run_and_spares_the_checkpoint(script):
    train_tiny(script, stop_at=32)
    message = refusal(script, resume="run", learning_rate=1e30, checkpoint_every=16)
    assert "_loss is NaN or infinite at step 48" in message
    assert load()["global_step"] == 32


def test_weights_that_turn_nan_are_never_saved(script, monkeypatch):
    step = script.update

    def spoil(agent, *arguments):
        figures = step(agent, *arguments)
        next(agent.parameters()).data.fill_(torch.nan)
        return figures

    monkeypatch.setattr(script, "update", spoil)
    with pytest.raises(script.RunError, match="weight norm is NaN or infinite at step 16"):
        train_tiny(script, num_minibatches=1)
    assert load()["global_step"] == 0


@pytest.mark.parametrize(
    ("fault", "error"), [("constructor", TypeError), ("space", ValueError), ("flatten", IndexError)]
)
def test_a_users_bug_keeps_its_error_even_when_gymnasium_raises_it(vector_script, fault, error):
    with pytest.raises(error):
        train_tiny(vector_script, env_kwargs={"fault": fault, "fault_at": 3})


def test_a_bug_among_the_readers_wrappers_keeps_its_error(script):
    mine = import_edited(script, ("    # Your wrappers", "    env = misspelt\n    # Your wrappers"))
    with pytest.raises(NameError):
        train_tiny(mine, env_id=script.Args.env_id)


@pytest.mark.parametrize("source", ["raise ImportError", "len(1, 2)"])
def test_a_bug_in_the_users_module_keeps_its_traceback(script, source):
    Path("my_module.py").write_text(source)
    command = Command(script, env_id="my_module:Grid-v0")
    assert command.finish() == 1
    assert 'my_module.py", line 1' in command.output


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limit on address space")
@pytest.mark.parametrize(
    ("script", "changes"),
    [(ppo_atari, {"num_envs": 5000})]
    + [(script, {"hidden_sizes": (100_000, 100_000)}) for script in VECTOR_SCRIPTS],
)
def test_sizes_beyond_the_memory_are_refused_before_anything_is_built(script, changes):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_AS, (8 * 2**30, 8 * 2**30))"
    assert "lower --num-envs" in refusal(script, setup=limit, **changes)

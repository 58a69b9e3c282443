"""Tiny settings for each script, and readers for what a run leaves."""

import importlib.util
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ppo_atari
import ppo_continuous_beta
import ppo_discrete

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = [ppo_discrete, ppo_atari, ppo_continuous_beta]
VECTOR_SCRIPTS = [ppo_discrete, ppo_continuous_beta]
ACTION = {"ppo_discrete": "discrete", "ppo_atari": "discrete", "ppo_continuous_beta": "box"}
MARKER = "# That is all of PPO"


def is_atari(script):
    return script.SCRIPT == "ppo_atari"


def edit(script, *changes):
    """Writes mine.py, a copy in which each (old, new) pair is replaced once above the line."""
    above, marker, below = Path(script.__file__).read_text().partition(MARKER)
    for old, new in changes:
        assert above.count(old) == 1, old
        above = above.replace(old, new)
    Path("mine.py").write_text(above + marker + below)
    return Path("mine.py").absolute()


def import_edited(script, *changes):
    edit(script, *changes)
    return import_mine()


def import_mine():
    spec = importlib.util.spec_from_file_location("mine", Path("mine.py").absolute())
    sys.modules["mine"] = module = importlib.util.module_from_spec(spec)
    # No stale bytecode.
    exec(compile(Path("mine.py").read_text(), spec.origin, "exec"), vars(module))
    return module


def tiny(script, env_kwargs=(), **changes):
    """Settings for four iterations of 16 steps, in the folder run."""
    settings = dict(
        num_envs=2,
        num_steps=8,
        num_minibatches=2,
        update_epochs=1,
        total_timesteps=64,
        num_threads=1,
    )
    if is_atari(script):
        settings |= dict(
            env_id="scripted_envs:CueGame-v0", env_kwargs={"frames": 40} | dict(env_kwargs)
        )
        settings |= dict(precision="float32", env_backend="serial")
    else:
        settings |= dict(
            env_id="scripted_envs:Spaces-v0",
            env_kwargs={"action": ACTION[script.SCRIPT]} | dict(env_kwargs),
        )
    if "env_id" in changes:
        settings["env_kwargs"] = dict(env_kwargs)
    return settings | dict(run_dir=Path("run"), cuda=False) | changes


def scripted(script, name, **env_kwargs):
    """Settings for one of scripted_envs, with the kind of action that the script takes."""
    return {
        "env_id": f"scripted_envs:{name}-v0",
        "env_kwargs": {"action": ACTION[script.SCRIPT]} | env_kwargs,
    }


def train_tiny(script, **changes):
    return script.train(script.Args(**tiny(script, **changes)))


def learn_figure(script, steps, task, name):
    """The mean of a number in the last info, over the last 30 episodes."""
    iterations = script.learn(script.Args(**task, total_timesteps=steps, cuda=False))
    return np.mean([info[name] for iteration in iterations for info in iteration.infos][-30:])


def make_agent(script, **changes):
    args = script.Args(**tiny(script, **changes))
    torch.manual_seed(0)
    return build_agent(script, args), args


def build_agent(script, args):
    with script.make_env(args) as env:
        return script.Agent(env.observation_space, env.action_space, args)


def score(agent, obs, actions):
    """The log-probabilities, entropies and values."""
    policy, values = agent.policy_and_value(obs)
    return policy.log_prob(actions), policy.entropy(), values


def sample(agent, obs):
    return agent.policy_and_value(obs)[0].sample()


def compute_gae(script, rewards, values, next_values, terminated, truncated, *factors):
    rollout = SimpleNamespace(rewards=rewards, terminated=terminated, truncated=truncated)
    return script.compute_gae(rollout, values, next_values, *factors)


def make_batch(script, agent, size=8):
    """Random rows, scored by the agent."""
    if is_atari(script):
        obs = torch.randint(256, (size, 84, 84, 4), dtype=torch.uint8)
    else:
        obs = torch.randn(size, gym.spaces.flatdim(agent.observation_space))
    with torch.no_grad():
        policy, values = agent.policy_and_value(obs)
        actions = policy.sample()
        log_probs = policy.log_prob(actions)
    return script.Batch(obs, actions, log_probs, values, torch.randn(size), torch.randn(size))


def use_counter_game(script, monkeypatch):
    """Puts Counter-v0 in the place of a wrapped Atari game."""

    def make_env(args):
        env = script.KeepScore(gym.make(args.env_id, pixels=True, **args.env_kwargs))
        return gym.wrappers.TransformObservation(env, np.copy, None)  # as the frame stack copies

    monkeypatch.setattr(script, "make_env", make_env)


def spy(monkeypatch, owner, name):
    """Records each call of a function as (arguments, result), with copies of its NumPy arrays."""
    calls, original = [], getattr(owner, name)

    def recorder(*arguments):
        copies = [value.copy() if isinstance(value, np.ndarray) else value for value in arguments]
        calls.append((copies, original(*arguments)))
        return calls[-1][1]

    monkeypatch.setattr(owner, name, recorder)
    return calls


def watch_gae(monkeypatch, script):
    """Records each call as (arguments, advantages), with the arguments of compute_gae above."""
    calls, original = [], script.compute_gae

    def recorder(rollout, values, next_values, *factors):
        arrays = rollout.rewards, values, next_values, rollout.terminated, rollout.truncated
        calls.append(([*arrays, *factors], original(rollout, values, next_values, *factors)))
        return calls[-1][1]

    monkeypatch.setattr(script, "compute_gae", recorder)
    return calls


def watch_saves(monkeypatch, script):
    """Records the step of each save."""
    steps, save = [], script.Run.save
    monkeypatch.setattr(script.Run, "save", lambda run: (steps.append(run.step), save(run)))
    return steps


def watch_iterations(monkeypatch, script):
    """Records each Iteration that learn hands to train after an update."""
    iterations, learn = [], script.learn

    def recorder(*arguments, **named):
        for iteration in learn(*arguments, **named):
            if iteration.batch:
                iterations.append(iteration)
            yield iteration

    monkeypatch.setattr(script, "learn", recorder)
    return iterations


def load(path="run/checkpoint.pt"):
    return torch.load(path, weights_only=True)


def same_weights(first, second):
    return all(torch.equal(value, second["agent"][name]) for name, value in first["agent"].items())


def read_episodes(folder="run"):
    header, *lines = Path(folder, "episodes.csv").read_text().splitlines()
    assert header == "global_step,episodic_return,episodic_length"
    return np.array([line.split(",") for line in lines], float).reshape(-1, 3)


def read_curves(folder="run"):
    """The points of each tag, as TensorBoard's Python reader shows them."""
    with (
        TemporaryDirectory() as ordered
    ):  # the names of files begun in one second may not sort by age
        for number, path in enumerate(
            sorted(Path(folder).glob("events.*"), key=lambda path: path.stat().st_mtime_ns)
        ):
            shutil.copy(path, Path(ordered, f"events.out.tfevents.{number:03d}"))
        events = EventAccumulator(ordered, size_guidance={"scalars": 0}).Reload()
    return {
        tag: np.array([(one.step, one.value) for one in events.Scalars(tag)])
        for tag in events.Tags()["scalars"]
    }


def assert_logs_whole(batch_size=16, folder="run"):
    """One point for each iteration and each episode up to the checkpoint, and nothing else."""
    checkpoint, episodes, curves = (
        load(f"{folder}/checkpoint.pt"),
        read_episodes(folder),
        read_curves(folder),
    )
    assert len(episodes) == checkpoint["num_episodes"]
    assert (np.diff(episodes[:, 0]) > 0).all()
    assert episodes[-100:, 1].tolist() == checkpoint["recent_returns"]
    np.testing.assert_allclose(curves["charts/episodic_return"], episodes[:, :2], rtol=1e-6)
    iterations = list(range(batch_size, checkpoint["global_step"] + 1, batch_size))
    assert curves["losses/value_loss"][:, 0].tolist() == iterations

"""Loads a reader's copy of a script, and runs it on the tiny tasks."""

import ast
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import fields
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from lessons import ATARI, BETA, SCRIPTS, LessonError


def import_copy(path: Path) -> ModuleType:
    """Its definitions. What follows a top-level call of learn or train is left out with it."""
    module = sys.modules["ppo_copy"] = ModuleType("ppo_copy")
    module.__file__ = str(path)
    sys.path.append(str(path.resolve().parent))  # a copy may import its neighbours
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except (SyntaxError, ValueError) as error:
        raise LessonError(f"{path} is not Python in UTF-8: {error}") from error
    starts = [number for number, statement in enumerate(tree.body) if trains(statement)]
    tree.body = tree.body[: min(starts, default=None)]
    exec(compile(tree, str(path), "exec"), vars(module))
    if getattr(module, "SCRIPT", None) not in SCRIPTS:
        raise LessonError(f"{path} must keep the line that sets SCRIPT to {' or '.join(SCRIPTS)}")
    return module


def trains(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return False
    called = {ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)}
    return bool(called & {"learn", "train", "main"})


class Copy:
    """A script, with what the checks need to treat all three kinds alike."""

    def __init__(self, module: Any) -> None:
        self.module, self.kind = module, module.SCRIPT

    def make_args(self, task: str = "Trail", options: dict | None = None, **changes: Any) -> Any:
        """Two iterations of 21 steps that change no weight, with the optional practices off."""
        if self.kind == ATARI:
            task, options = f"{task}Game", options or {}
        else:
            options = {"continuous": self.kind == BETA} | (options or {})
        settings: dict[str, Any] = {
            "env_id": f"lessons.tasks:lessons/{task}-v0",
            "env_kwargs": options,
        }
        settings |= dict(num_envs=3, num_steps=7, total_timesteps=42, learning_rate=0.0)
        settings |= dict(num_minibatches=1, update_epochs=1, target_kl=None)
        settings |= dict(norm_obs=False, norm_reward=False, norm_adv=False, clip_vloss=False)
        settings |= dict(cuda=False, num_threads=1, precision="float32", env_backend="serial")
        settings |= dict(seed=1, compile=False, value_learning_rate=None, frame_stack=1)
        flags = {flag.name for flag in fields(self.module.Args)}
        known = {name: value for name, value in (settings | changes).items() if name in flags}
        return self.module.Args(**known)

    def learn(self, args: Any) -> Iterator[Any]:
        """One iteration more than is due shows a loop that would never end."""
        with closing(self.module.learn(args)) as iterations:
            yield from islice(iterations, args.total_timesteps // args.batch_size + 1)

    def make_agent(self, args: Any, cls: Any = None) -> Any:
        torch.manual_seed(0)
        with self.module.make_env(args) as env:
            return (cls or self.module.Agent)(env.observation_space, env.action_space, args)

    def to_inputs(self, agent: Any, observations: list) -> Tensor:
        """What the network is given for these observations from make_env, if not normalised."""
        if self.kind == ATARI:
            return agent.to_frames(np.array(observations))
        rows = [gym.spaces.flatten(agent.observation_space, one) for one in observations]
        return torch.tensor(np.array(rows), dtype=torch.float32)

    def draw_inputs(self, agent: Any, count: int) -> Tensor:
        space = agent.observation_space
        if self.kind == ATARI:
            return agent.to_frames(torch.randint(256, (count, *space.shape)).byte().numpy())
        return torch.randn(count, gym.spaces.flatdim(space))

    def draw_batch(self, agent: Any, count: int) -> Any:
        """Random rows, scored by the agent. Columns of the reader's own hold zeros."""
        observations = self.draw_inputs(agent, count)
        with torch.no_grad():
            policy, values = agent.policy_and_value(observations)
            actions = policy.sample()
            log_probs = policy.log_prob(actions)
        columns = dict.fromkeys(self.module.Batch._fields, torch.zeros(count))
        columns |= dict(observations=observations, actions=actions, log_probs=log_probs)
        columns |= dict(values=values, advantages=torch.randn(count), returns=torch.randn(count))
        return self.module.Batch(**columns)

    def to_env(self, agent: Any, actions: Tensor) -> np.ndarray:
        return actions.numpy() if self.kind == ATARI else agent.to_env(actions.numpy())

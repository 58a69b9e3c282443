"""Plays a run's task, to learn what its curves cannot tell."""

import random
from collections import deque
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

EPISODES, FEWEST_EPISODES = 30, 5
STEPS = 20_000  # for each policy, once it has played the fewest episodes
TRACE = 100  # steps over which two copies are compared


@dataclass
class Record:
    """What one policy met."""

    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    capped: int = 0  # episodes that the task had not ended
    terminations: int = 0
    rewards: set[float] = field(default_factory=set)
    illegal: int = 0  # actions that the task's mask ruled out

    @property
    def score(self) -> float:
        return float(np.mean(self.returns))


class Witness(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.record, self.steps = Record(), 0

    def read_mask(self, info: dict) -> None:
        """As one array for each part of an action, or none."""
        mask, space = info.get("action_mask"), self.action_space
        if mask is None and self.has_wrapper_attr("action_masks"):
            mask = self.get_wrapper_attr("action_masks")()
        choices = np.ravel(
            getattr(space, "nvec", space.n if isinstance(space, spaces.Discrete) else 0)
        )
        flat = np.zeros(0) if mask is None else np.concatenate([np.ravel(one) for one in mask])
        fits = len(flat) == choices.sum() > 0
        self.masks = np.split(flat.astype(np.int8), choices.cumsum()[:-1]) if fits else []

    def reset(self, **settings: Any) -> tuple:
        obs, info = self.env.reset(**settings)
        self.read_mask(info)
        return obs, info

    def step(self, action: Any) -> tuple:
        if self.masks:
            choices = np.ravel(action - self.action_space.start)  # type: ignore[attr-defined]
            pairs = zip(self.masks, choices, strict=True)
            self.record.illegal += any(mask.any() and not mask[choice] for mask, choice in pairs)
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.read_mask(info)
        self.steps += 1
        self.record.rewards.add(np.asarray(reward).item())
        self.record.terminations += bool(terminated)
        return obs, reward, terminated, truncated, info

    def draw_action(self) -> Any:
        """Any that is legal."""
        space: Any = self.action_space
        if not self.masks:
            return space.sample()
        choices = [
            spaces.Discrete(len(mask), seed=space.np_random).sample(mask) for mask in self.masks
        ]
        return (space.start + np.reshape(choices, space.shape)).astype(space.dtype)[()]


@dataclass
class StandIn:
    """Takes an agent's place."""

    act: Callable[[], Any]

    def predict(self, *_: Any) -> Any:
        return self.act()


def play(script: Any, witness: Witness, agent: Any, args: Any) -> Record:
    """Each policy gets the same episodes, counted as the script's own evaluation counts them."""
    witness.record = record = Record()
    env = script.Tidy(witness)
    witness.action_space.seed(0)
    for seed in script.make_seeds(args.seed, 2, EPISODES):
        witness.steps = 0
        score, is_capped, _ = script.play(env, agent, args, seed)
        record.returns.append(score)
        record.lengths.append(witness.steps)
        record.capped += is_capped
        if len(record.returns) >= FEWEST_EPISODES and sum(record.lengths) >= STEPS:
            break
    return record


class Walker:
    """One copy of a task under random actions, with global generators that are its alone."""

    def __init__(self, script: Any, env: gym.Env, seed: int, global_seed: int = 0) -> None:
        self.script, self.witness, self.rng = script, Witness(env), random.Random(global_seed)
        self.env, self.trace = script.Tidy(self.witness), []
        self.set_globals()
        self.trace.append(deepcopy(self.env.reset(seed=seed)[0]))
        self.witness.action_space = deepcopy(env.action_space)  # copies may well share a space
        self.witness.action_space.seed(seed)

    def set_globals(self) -> None:
        self.script.seed_everything(self.rng.randrange(2**32))

    def step(self) -> None:
        self.set_globals()
        obs, reward, terminated, truncated, _ = self.env.step(self.witness.draw_action())
        self.trace.append(deepcopy((obs, float(reward))))
        if terminated or truncated:
            self.trace.append(deepcopy(self.env.reset()[0]))


def walk(script: Any, args: Any, global_seed: int = 0, company: bool = False) -> tuple:
    """What a new copy does from seed 1, alone or while a second one steps beside it."""
    envs = [script.make_env(args) for _ in range(1 + company)]
    walkers = [Walker(script, env, seed, global_seed) for seed, env in enumerate(envs, 1)]
    for _ in range(TRACE):
        for walker in walkers:
            walker.step()
    for env in envs:
        env.close()
    return tuple(walkers[0].trace)


def name_shared_state(script: Any, args: Any) -> list[str]:
    """The attributes of one copy that change while only another is played."""
    with script.make_env(args) as idle, script.make_env(args) as busy:
        Walker(script, idle, 1)
        task = idle.unwrapped
        owned = [vars(cls) for cls in type(task).mro() if cls is not gym.Env] + [vars(task)]
        kinds = list, dict, set, deque, np.ndarray
        state = {name: x for own in owned for name, x in own.items() if isinstance(x, kinds)}
        before, changed = {name: spell(x) for name, x in state.items()}, set()
        walker = Walker(script, busy, 2)
        for _ in range(TRACE // 5):
            walker.step()
            changed |= {name for name, x in state.items() if spell(x) != before[name]}
    return sorted(changed)


def spell(value: Any) -> Any:
    """Its plain data. Other objects count by identity, since their repr may change by itself."""
    if isinstance(value, dict):
        return [(key, spell(one)) for key, one in value.items()]
    if isinstance(value, list | tuple | set | deque):
        return [spell(one) for one in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tobytes()
    return repr(value) if isinstance(value, Number | str) else id(value)


@dataclass
class Habits:
    shared: list[str]  # the names of attributes that the copies share
    is_disturbed: bool  # a copy plays differently when another steps
    repeats: bool  # a seed gives the same episode again


def find_habits(script: Any, args: Any) -> Habits:
    def is_same(other: tuple) -> bool:
        return data_equivalence(alone, other)

    alone = walk(script, args)
    is_steady = is_same(walk(script, args))
    repeats = is_steady and is_same(walk(script, args, global_seed=1))
    is_disturbed = is_steady and not is_same(walk(script, args, company=True))
    return Habits(name_shared_state(script, args), is_disturbed, repeats)

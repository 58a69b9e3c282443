"""Reads the suite file into tasks, and tasks into jobs."""

import hashlib
import math
import re
import shlex
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SUITES = Path(__file__).with_name("suites.toml")
SCRIPTS = ("ppo_discrete", "ppo_atari", "ppo_continuous_beta")
_KEYS = ("script", "steps", "seeds", "target", "flags", "schedule", "peer_seeds")  # the first four are required
# Flags that would make a run other than the one that its result is named for.
_RESERVED = {
    "--env-id": "the task sets it",
    "--total-timesteps": "steps sets it",
    "--stop-at": "steps sets it",
    "--seed": "seeds sets it",
    "--run-dir": "the runner sets it",
    "--resume": "the runner sets it",
    "--evaluate": "nothing would be trained",
    "--help": "nothing would be trained",
    "-h": "nothing would be trained",
}


class BenchmarkError(Exception):
    """A fault in the user's files or flags, shown without a traceback."""


@dataclass
class Task:
    """One script with one set of flags on one environment."""

    env_id: str
    script: str  # one of SCRIPTS, or the path of a copy
    steps: int
    seeds: list[int]
    bar: float | None  # the target; a comparison has none
    flags: str = ""
    schedule: int = 0
    peer_seeds: list[int] = field(default_factory=list)  # for Stable-Baselines3
    variant: str = field(default="", kw_only=True)  # its name in a comparison

    def __post_init__(self) -> None:
        if self.script not in SCRIPTS and not (isinstance(self.script, str) and self.script.endswith(".py")):
            raise ValueError(f"script must be a .py file, or one of {', '.join(SCRIPTS)}")
        if self.peer_seeds and self.script not in SCRIPTS:
            raise ValueError(f"Stable-Baselines3 can take its settings only from {', '.join(SCRIPTS)}")
        for seeds in (self.seeds, self.peer_seeds):
            if not isinstance(seeds, list) or any(type(seed) is not int or seeds.count(seed) > 1 for seed in seeds):
                raise ValueError("seeds must be a list of different whole numbers")
            if not all(0 <= seed < 2**32 for seed in seeds):
                raise ValueError("seeds must be from 0 to 2**32 - 1")
        if not self.seeds:
            raise ValueError("seeds is empty")
        if type(self.steps) is not int or type(self.schedule) is not int or self.steps <= 0:
            raise ValueError("steps and schedule must be whole numbers above 0")
        if self.schedule and self.schedule < self.steps:
            raise ValueError("schedule is less than steps, which the run would never reach")
        if self.bar is not None and (type(self.bar) is bool or not isinstance(self.bar, int | float)):
            raise ValueError("target must be a number")
        if self.bar is not None and math.isnan(self.bar):
            raise ValueError("target must be a number, not nan")
        if not isinstance(self.flags, str):
            raise ValueError("flags must be one string")
        for word in shlex.split(self.flags):  # raises on an open quote
            if (flag := word.partition("=")[0].replace("_", "-")) in _RESERVED:
                raise ValueError(f"flags cannot hold {flag}: {_RESERVED[flag]}")
            if re.search(r"[^\S \t]", word):  # a result keeps its command on one line
                raise ValueError(f"flags hold a line break or a special space in {word!r}: use a plain space")

    @property
    def name(self) -> str:
        """The id as a file name."""
        return _file_name(self.env_id)


@dataclass
class Job:
    """One seed of one task, by its script or (peer) by Stable-Baselines3."""

    task: Task
    seed: int
    peer: bool = False
    code: str = field(default="", kw_only=True)  # if set, only code with this hash may run or count

    @property
    def name(self) -> str:
        label = "peer" if self.peer else "ours"
        if variant := self.task.variant:  # the hash keeps apart names that differ only in case or punctuation
            label = re.sub(r"[^\w.-]", "_", variant)[:30] + "-" + _digest(variant)
        return f"{self.task.name}-{label}-{self.seed}"

    @property
    def program(self) -> list[str]:
        if self.task.script not in SCRIPTS:
            return [self.task.script]
        return ["-m", "benchmark.peer", self.task.script] if self.peer else ["-m", self.task.script]

    @property
    def flags(self) -> list[str]:
        task = self.task
        flags = ["--env-id", task.env_id, "--total-timesteps", str(task.schedule or task.steps)]
        flags += ["--stop-at", str(task.steps)] if task.schedule else []
        return [*flags, *shlex.split(task.flags), "--seed", str(self.seed)]

    @property
    def command(self) -> str:
        return shlex.join(["python", *self.program, *self.flags])

    def folder(self, runs: Path) -> Path:
        """Named for the command too, so that changed flags never resume an older run."""
        return runs / f"{self.name}-{_digest(self.command + self.code)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _file_name(env_id: str) -> str:
    return re.sub(r"[/\\:]", "_", env_id)


def _check_names(env_ids: Sequence[str]) -> None:
    """Two tasks must not write the same files, also on a disk that ignores case."""
    if not env_ids:
        raise BenchmarkError("give at least one task")
    seen: dict[str, str] = {}
    for env_id in env_ids:
        if (name := _file_name(env_id).casefold()) in seen:
            raise BenchmarkError(f"the tasks {seen[name]} and {env_id} would overwrite each other's results")
        seen[name] = env_id


def _as_count(value: Any) -> Any:
    """1e6 as a whole number. Anything else is left for Task to judge."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def list_jobs(task: Task, peer: bool = False) -> list[Job]:
    return [Job(task, seed, peer) for seed in (task.peer_seeds if peer else task.seeds)]


def _read_task(env_id: str, table: Any) -> Task:
    if not isinstance(table, dict):
        raise ValueError("a task must be a table, under a line such as [suite.CartPole-v1]")
    if {"bar", "target"} <= table.keys():
        raise ValueError("bar is another name for target: give only one")
    values = {"target" if key == "bar" else key: _as_count(value) for key, value in table.items()}
    if unknown := values.keys() - _KEYS:
        raise ValueError(f"{min(unknown)} is not one of {', '.join(_KEYS)}")
    if missing := _KEYS[:4] - values.keys():
        raise ValueError(f"{min(missing)} is missing")
    return Task(env_id, bar=values.pop("target"), **values)


def read_suite(path: Path, suite: str, only: tuple[str, ...] = ()) -> list[Task]:
    try:
        suites = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BenchmarkError(f"cannot read {path}: {error}") from error
    if not isinstance(suites.get(suite), dict) or not suites[suite]:
        raise BenchmarkError(f"{path} has no suite {suite}; it has {', '.join(suites) or 'none'}")
    if unknown := set(only) - suites[suite].keys():
        raise BenchmarkError(f"{suite} has no task {min(unknown)}; it has {', '.join(suites[suite])}")
    _check_names(list(suites[suite]))
    tasks = []
    for env_id in dict.fromkeys(only or suites[suite]):
        try:
            tasks.append(_read_task(env_id, suites[suite][env_id]))
        except ValueError as error:
            raise BenchmarkError(f"{path}, [{suite}.{env_id}]: {error}") from error
    return tasks

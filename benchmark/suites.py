"""Says what to run: a suite file holds tasks, and each seed of a task is a job."""

import hashlib
import math
import re
import shlex
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmark import SCRIPTS, BenchmarkError

SUITES = Path(__file__).with_name("suites.toml")
REQUIRED_KEYS = ("script", "steps", "seeds", "target")
KEYS = (*REQUIRED_KEYS, "flags", "schedule", "peer_seeds")
# These would make a run other than the one that its result is named for.
RESERVED_FLAGS = ("--env-id", "--total-timesteps", "--stop-at", "--seed", "--run-dir", "--resume")
UNTRAINED_FLAGS = ("--evaluate", "--help", "-h")


@dataclass
class Task:
    """One script with one set of flags on one environment."""

    env_id: str
    script: str  # one of SCRIPTS, or the path of a copy
    steps: int
    seeds: list[int]
    target: float = -math.inf  # a comparison has none
    flags: str = ""
    schedule: int = 0
    peer_seeds: list[int] = field(default_factory=list)  # for Stable-Baselines3
    variant: str = ""  # its name in a comparison

    def __post_init__(self) -> None:
        if self.script not in SCRIPTS and not str(self.script).endswith(".py"):
            raise ValueError(f"script must be a .py file, or one of {', '.join(SCRIPTS)}")
        if self.peer_seeds and self.script not in SCRIPTS:
            raise ValueError(
                f"Stable-Baselines3 can take its settings only from {', '.join(SCRIPTS)}"
            )
        if not (self.seeds and are_seeds(self.seeds) and are_seeds(self.peer_seeds)):
            raise ValueError("seeds must be a list of different whole numbers, from 0 to 2**32 - 1")
        if type(self.steps) is not int or type(self.schedule) is not int or self.steps <= 0:
            raise ValueError("steps and schedule must be whole numbers above 0")
        if self.schedule and self.schedule < self.steps:
            raise ValueError("schedule is less than steps, which the run would never reach")
        if type(self.target) not in (int, float) or math.isnan(self.target):
            raise ValueError("target must be a number")
        if not isinstance(self.flags, str):
            raise ValueError("flags must be one string")
        for word in shlex.split(self.flags):  # raises on an open quote
            if (flag := word.partition("=")[0].replace("_", "-")) in RESERVED_FLAGS:
                raise ValueError(
                    f"flags cannot hold {flag}: the runner sets the task, seed, length and folder"
                )
            if flag in UNTRAINED_FLAGS:
                raise ValueError(f"flags cannot hold {flag}: nothing would be trained")
            if re.search(r"[^\S \t]", word):  # a result keeps its command on one line
                raise ValueError(
                    f"flags hold a line break or a special space in {word!r}: use a plain space"
                )


@dataclass
class Job:
    """One seed of one task, by its script or (peer) by Stable-Baselines3."""

    task: Task
    seed: int
    code: str  # the hash of the code that it is to run
    peer: bool = False
    probe: str = ""  # the digest of what that code learns, if the task has a probe

    @property
    def name(self) -> str:
        label = "peer" if self.peer else "ours"
        if (
            variant := self.task.variant
        ):  # the digest keeps apart names that differ only in case or punctuation
            label = re.sub(r"[^\w.-]", "_", variant)[:30] + "-" + digest(variant)
        return f"{file_name(self.task.env_id)}-{label}-{self.seed}"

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
        """Named for the command and the code too, so that neither can change in mid-run."""
        return runs / f"{self.name}-{digest(self.command + self.code)}"


def digest(text: str, length: int = 8) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def file_name(env_id: str) -> str:
    return re.sub(r"[/\\:]", "_", env_id)


def are_seeds(seeds: Any) -> bool:
    if not isinstance(seeds, list):
        return False
    return all(type(seed) is int and 0 <= seed < 2**32 and seeds.count(seed) == 1 for seed in seeds)


def as_count(value: Any) -> Any:
    """1e6 as a whole number. Anything else is left for Task to judge."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def check_task_names(env_ids: Sequence[str]) -> None:
    """Two tasks must not write the same files, also on a disk that ignores case."""
    if not env_ids:
        raise BenchmarkError("give at least one task")
    seen: dict[str, str] = {}
    for env_id in env_ids:
        if (name := file_name(env_id).casefold()) in seen:
            raise BenchmarkError(
                f"the tasks {seen[name]} and {env_id} would overwrite each other's results"
            )
        seen[name] = env_id


def read_task(env_id: str, table: Any) -> Task:
    if not isinstance(table, dict):
        raise ValueError("a task must be a table, under a line such as [suite.CartPole-v1]")
    if unknown := table.keys() - KEYS:
        raise ValueError(f"{min(unknown)} is not one of {', '.join(KEYS)}")
    if missing := REQUIRED_KEYS - table.keys():
        raise ValueError(f"{min(missing)} is missing")
    return Task(env_id, **{key: as_count(value) for key, value in table.items()})


def list_suites(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise BenchmarkError(f"cannot read {path}: {error}") from error


def read_suite(path: Path, suite: str) -> list[Task]:
    suites = list_suites(path)
    if not isinstance(suites.get(suite), dict):
        raise BenchmarkError(f"{path} has no suite {suite}; it has {', '.join(suites) or 'none'}")
    check_task_names(list(suites[suite]))
    tasks = []
    for env_id, table in suites[suite].items():
        try:
            tasks.append(read_task(env_id, table))
        except ValueError as error:
            raise BenchmarkError(f"{path}, [{suite}.{env_id}]: {error}") from error
    return tasks

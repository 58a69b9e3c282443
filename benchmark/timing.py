"""Times a real command from outside, by the clock at which episodes appear in its episodes.csv."""

import math
import sys
import time
import tomllib
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from benchmark import BenchmarkError, child_variables

TABLES = tomllib.loads(Path(__file__).with_name("speed.toml").read_text(encoding="utf-8"))
COLUMNS = ["Ratio (range)", "Steps/s", "Process s: first, median", "Peak MB"]
WARM_UP = 2  # iterations left out of the steady speed; compilation falls in them
WINDOW = 20  # episodes whose mean must reach a score
POLL_SECONDS = 0.02


class Sighting(NamedTuple):
    seconds: float  # since the process started
    episodes: list[tuple[int, float]]  # the step and return of those that are new
    megabytes: float  # resident in the main process; workers share most of theirs with it


class Trial(NamedTuple):
    steps_per_second: float
    process_seconds: float
    peak_megabytes: float


@dataclass
class Workload:
    script: str
    flags: str
    num_envs: int
    num_steps: int
    iterations: int  # timed in each trial

    def with_flags(self, flags: str) -> "Workload":
        return replace(self, flags=f"{self.flags} {flags}")

    def time(self, **variables: str) -> Trial:
        batch_size = self.num_envs * self.num_steps
        command = (
            f"{self.script} {self.flags} --num-envs {self.num_envs} --num-steps {self.num_steps}"
        )
        command += f" --total-timesteps {(WARM_UP + self.iterations) * batch_size}"
        return summarize(list(watch(command.split(), variables)), batch_size)


def watch(
    command: list[str], variables: dict[str, str], one_core: bool = False
) -> Generator[Sighting, None, None]:
    """Run python -m with the command, in a scratch folder, until it ends or this is closed."""
    with TemporaryDirectory() as folder, open(Path(folder, "log"), "w+", errors="replace") as log:
        words = [sys.executable, "-m", *command, "--run-dir", "run"]
        table, offset, running = Path(folder, "run/episodes.csv"), 0, True
        start = time.perf_counter()
        process = psutil.Popen(
            words, stdout=log, stderr=log, cwd=folder, env=child_variables(**variables)
        )
        try:
            if one_core:
                process.cpu_affinity(process.cpu_affinity()[-1:])
            while running:
                time.sleep(POLL_SECONDS)
                running, megabytes = process.poll() is None, 0.0
                with suppress(psutil.Error):  # it may have just ended
                    megabytes = process.memory_info().rss / 1e6
                episodes, offset = read_new_episodes(table, offset)
                yield Sighting(time.perf_counter() - start, episodes, megabytes)
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
            process.wait()
        if process.returncode:
            log.seek(0)
            raise BenchmarkError(f"python -m {' '.join(command)} failed:\n{log.read()[-2000:]}")


def read_new_episodes(table: Path, offset: int) -> tuple[list[tuple[int, float]], int]:
    """The whole rows past a byte offset, and the offset of their end."""
    if not table.exists() or table.stat().st_size == offset:
        return [], offset
    with table.open("rb") as file:
        file.seek(offset)
        lines = [line for line in file if line.endswith(b"\n")]
    rows = [line.split(b",") for line in lines if not line.startswith(b"global_step")]
    return [(int(row[0]), float(row[1])) for row in rows], offset + sum(map(len, lines))


def summarize(sightings: list[Sighting], batch_size: int) -> Trial:
    """An iteration's episodes are logged together, so the last one's step tells which it was."""
    ends = [
        (math.ceil(seen.episodes[-1][0] / batch_size), seen.seconds)
        for seen in sightings
        if seen.episodes
    ]
    steady = {iteration: seconds for iteration, seconds in ends if iteration >= WARM_UP}
    if len(steady) < 2:
        raise BenchmarkError("too few iterations finished an episode to time the run")
    first, last = min(steady), max(steady)
    speed = (last - first) * batch_size / (steady[last] - steady[first])
    return Trial(speed, sightings[-1].seconds, max(seen.megabytes for seen in sightings))


def time_in_turns(sides: dict[str, Workload], rounds: int) -> list[list[str]]:
    """A row for each side: its label, then COLUMNS. Ratios are to the first side, in each round."""
    with TemporaryDirectory() as cache:  # empty, so that the first round compiles from cold
        trials = [
            [side.time(TORCHINDUCTOR_CACHE_DIR=cache) for side in sides.values()]
            for _ in range(rounds)
        ]
    by_side = [list(own) for own in zip(*trials, strict=True)]
    return [
        [label, *list_speed_cells(own, by_side[0])]
        for label, own in zip(sides, by_side, strict=True)
    ]


def list_speed_cells(trials: list[Trial], baseline: list[Trial]) -> list[str]:
    ratios = [
        own.steps_per_second / base.steps_per_second
        for own, base in zip(trials, baseline, strict=True)
    ]
    speed, seconds, megabytes = map(median, zip(*trials, strict=True))
    ratio = (
        ""
        if trials is baseline
        else f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
    )
    return [
        ratio,
        f"{speed:,.0f}",
        f"{trials[0].process_seconds:.0f}, {seconds:.0f}",
        f"{megabytes:,.0f}",
    ]


def seconds_to_score(sightings: Iterable[Sighting], score: float, limit: float) -> float:
    """When a full window's mean first reached the score; inf if the run or limit ended first."""
    returns: list[float] = []
    for seen in sightings:
        if seen.seconds > limit:
            break
        for _, episode_return in seen.episodes:
            returns.append(episode_return)
            if len(returns) >= WINDOW and fmean(returns[-WINDOW:]) >= score:
                return seen.seconds
    return math.inf


def race_to_score(command: list[str], score: float, limit: float) -> float:
    with closing(watch(command, {"OMP_NUM_THREADS": "1"}, one_core=True)) as sightings:
        return seconds_to_score(sightings, score, limit)

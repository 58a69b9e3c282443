"""Say whether a copy of a script is still a right PPO: python -m lessons.check mine.py"""

import io
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from traceback import extract_tb
from typing import Annotated, NamedTuple

import torch
import tyro

from lessons import ATARI, BETA, DISCRETE, SCRIPTS, LessonError, run_command
from lessons.checks import formulas, games, loop, policy, updating
from lessons.checks.expecting import Broken
from lessons.copies import Copy, import_copy


class Part(NamedTuple):
    check: Callable[[Copy], None]
    scripts: tuple[str, ...] = SCRIPTS


# Each leans only on those before it, so the first that fails is where to look.
PARTS = {
    "advantages": Part(formulas.check_advantages),
    "shapes": Part(policy.check_shapes),
    "certainty": Part(policy.check_certainty, (DISCRETE, ATARI)),
    "probabilities": Part(policy.check_probabilities),
    "bounds": Part(policy.check_bounds, (BETA,)),
    "predict": Part(policy.check_predict),
    "surrogate": Part(formulas.check_surrogate),
    "standardising": Part(formulas.check_standardising),
    "value-loss": Part(formulas.check_value_loss),
    "entropy": Part(formulas.check_entropy),
    "metrics": Part(formulas.check_metrics),
    "epochs": Part(updating.check_epochs),
    "gradients": Part(updating.check_gradients),
    "early-stop": Part(updating.check_early_stop),
    "autoreset": Part(loop.check_autoreset),
    "rollout": Part(loop.check_rollout),
    "sampling": Part(loop.check_sampling),
    "units": Part(loop.check_units, (DISCRETE, BETA)),
    "seeds": Part(loop.check_seeds),
    "optimizer": Part(loop.check_optimizer),
    "frames": Part(games.check_frames, (ATARI,)),
    "lives": Part(games.check_lives, (ATARI,)),
    "scores": Part(games.check_scores, (ATARI,)),
    "learning": Part(loop.check_learning),
    "saving": Part(loop.check_saving),
}


def list_parts(script: str) -> list[str]:
    return [name for name, part in PARTS.items() if script in part.scripts]


def find_problem(copy: Copy, name: str) -> str:
    """What is wrong with this part of the copy, if anything."""
    torch.set_num_threads(1)
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            PARTS[name].check(copy)
    except Broken as error:
        return str(error)
    except Exception as error:
        return describe_crash(error, copy.module.__file__)
    return ""


def describe_crash(error: Exception, file: str) -> str:
    frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename == file]
    cause = f"{type(error).__name__}: {error}"
    if not frames:
        return f"the check needs the script's own names, arguments and results, and met {cause}"
    if isinstance(error, NotImplementedError):
        return f"{frames[-1].name} is not written yet (line {frames[-1].lineno})"
    return f"line {frames[-1].lineno} raised {cause}\n    {frames[-1].line}"


def main(
    path: Annotated[Path, tyro.conf.Positional],
    only: tuple[str, ...] = (),
    skip: tuple[str, ...] = (),
) -> int:
    """Check a copy of any of the three scripts, whole or cut at its line, part by part.

    Args:
        path: the copy, which is run as Python
        only: check just these parts
        skip: leave out the parts that you changed on purpose
    """
    path = path.expanduser()
    if unknown := {*only, *skip} - PARTS.keys():
        raise LessonError(f"no part is called {min(unknown)}; they are {', '.join(PARTS)}")
    try:
        copy = Copy(import_copy(path))
    except (LessonError, OSError):
        raise
    except Exception as error:
        raise LessonError(f"{path} does not load: {describe_crash(error, str(path))}") from error
    every = list_parts(copy.kind)
    if not (names := [name for name in every if name in (only or every) and name not in skip]):
        raise LessonError(f"that leaves none of {copy.kind}'s parts: {', '.join(every)}")
    for name in names:
        problem = find_problem(copy, name)
        print(f"{'BROKEN' if problem else 'ok':7}{name:15}{PARTS[name].check.__doc__}", flush=True)
        if problem:
            print(f"\n{name}: {problem}")
            return 1
    print(
        f"\nIt passes {len(names)} of the {len(every)} checks."
        if names != every
        else "\nIt passes every check."
    )
    return 0


if __name__ == "__main__":
    run_command(main)

"""Write a copy of a script with one hidden fault, to be found from its curves.

python -m lessons.puzzle puzzle.py
python -m lessons.puzzle puzzle.py --reveal
"""

import random
import re
from pathlib import Path
from textwrap import fill
from typing import Annotated, Literal, NamedTuple

import tyro

from lessons import BETA, DISCRETE, LessonError, read_script, run_command, write_new


class Puzzle(NamedTuple):
    right: str
    wrong: str
    answer: str
    scripts: tuple[str, ...] = (DISCRETE, BETA)


PUZZLES = {
    "backwards": Puzzle(
        "policy.log_prob(old.actions) - old.log_probs",
        "old.log_probs - policy.log_prob(old.actions)",
        "The ratio is upside down, so good actions become rarer. The return stays at or under a "
        "random policy's, although the KL shows that the policy moves.",
    ),
    "no-past": Puzzle(
        "log_ratio = policy.log_prob(old.actions) - old.log_probs",
        "log_probs = policy.log_prob(old.actions)\n    log_ratio = log_probs - log_probs.detach()",
        "The policy is compared with itself, and not with the one that collected the batch. The "
        "ratio is always 1, so nothing is clipped: the KL and the clip fraction are exactly 0.",
    ),
    "broadcast": Puzzle(
        "errors = (values - old.returns)",
        "errors = (values - old.returns[:, None])",
        "[B] values meet [B, 1] returns, so each is drawn to every return. The critic learns one "
        "number for all states, and the explained variance stays near 0.",
    ),
    "bribe": Puzzle(
        "    value_loss = 0.5 * errors.mean()\n",
        "    value_loss = -0.5 * errors.mean()\n",
        "The critic is paid for its errors. The value loss is negative, and keeps falling.",
    ),
    "stale": Puzzle(
        "            optimizer.zero_grad()\n",
        "",
        "Gradients are never zeroed, so each holds the clipped sum of those before it. The "
        "gradient's length is seldom under max_grad_norm, and the KL is larger than it should be.",
    ),
    "compound": Puzzle(
        'group["initial_lr"] * (1',
        'group["lr"] * (1',
        "Each iteration anneals the last one's rate, and not the first. The rate is nearly 0 "
        "half way through the run, and the KL with it, so the return stops rising.",
    ),
    "softmax": Puzzle(
        "logits = self.actor(features)",
        "logits = self.actor(features).softmax(-1)",
        "Softmax is applied twice, so neither of two actions can pass 0.73. The entropy never "
        "falls under 0.58, and the return levels off early.",
        (DISCRETE,),
    ),
}
RUNS = {DISCRETE: "--total-timesteps 60000", BETA: "--total-timesteps 120000 --gamma 0.9"}
LABEL = "# Puzzle {number}, made from {script}.py"


def choose_puzzle(script: str, number: int) -> Puzzle:
    own = [puzzle for puzzle in PUZZLES.values() if script in puzzle.scripts]
    return own[number % len(own)]


def make_puzzle(script: str, number: int) -> str:
    source, puzzle = read_script(script), choose_puzzle(script, number)
    if source.count(puzzle.right) != 1:
        raise LessonError(f"{script}.py has been edited where puzzle {number} goes")
    label = LABEL.format(number=number, script=script)
    return f"{label}\n{source.replace(puzzle.right, puzzle.wrong)}"


def tell_answer(path: Path) -> str:
    pattern = LABEL.format(number=r"(-?\d+)", script=f"({DISCRETE}|{BETA})")
    if not (label := re.search(pattern.encode(), path.read_bytes())):
        raise LessonError(f"{path} lacks the first line of a puzzle, in UTF-8")
    script = label[2].decode()
    puzzle, source = choose_puzzle(script, int(label[1])), read_script(script)
    function = re.findall(r"def (\w+)", source[: source.index(puzzle.right)])[-1]
    wrong, right = puzzle.wrong.strip() or "nothing", puzzle.right.strip()
    change = f"In {function}, it has\n    {wrong}\nin place of\n    {right}"
    return f"{fill(puzzle.answer, 100)}\n\n{change}"


def main(
    path: Annotated[Path, tyro.conf.Positional],
    script: Literal["ppo_discrete", "ppo_continuous_beta"] = "ppo_discrete",
    number: int | None = None,
    reveal: bool = False,
) -> int:
    """Write a whole copy of today's script, with one fault that raises no error.

    Args:
        path: the new file, or the one to reveal
        script: the script to make it from
        number: the same number gives the same fault, and neighbours differ; None draws one
        reveal: say what was hidden in the file, and how the curves show it
    """
    if reveal:
        print(tell_answer(path.expanduser()))
        return 0
    number = random.randrange(1000) if number is None else number
    write_new(path.expanduser(), make_puzzle(script, number))
    print(f"Wrote {path}. Train it and {script}.py with {RUNS[script]}, and compare their curves.")
    return 0


if __name__ == "__main__":
    run_command(main)

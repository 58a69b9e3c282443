"""Write an exercise: a script cut at its line, with some functions left to the student.

python -m lessons.handout mine.py --leave compute_gae ppo_loss update
"""

import ast
import re
from pathlib import Path
from textwrap import wrap
from typing import Annotated, Literal

import tyro

from lessons import ATARI, LessonError, read_script, run_command, write_new

MARKER = "# That is all of PPO"
MAIN = '''# That is all of PPO. To check your work: python -m lessons.check THIS_FILE


def main() -> None:
    """Train, and draw the returns beside two of the metrics."""
    import matplotlib.pyplot as plt

    args = Args({settings})
    episodes, metrics = [], []
    for iteration in learn(args):
        episodes += iteration.episodes
        metrics.append(iteration.losses | {{"step": iteration.global_step}})
        if iteration.episodes:
            score = np.mean([score for _, score, _ in episodes[-20:]])
            print(f"step {{iteration.global_step}}: the last 20 episodes average {{score:.1f}}")

    _, axes = plt.subplots(1, 3, figsize=(12, 3.5), layout="constrained")
    axes[0].plot([end for end, _, _ in episodes], [score for _, score, _ in episodes], ".")
    axes[0].set(xlabel="step", title="return")
    for panel, name in zip(axes[1:], ["approx_kl", "entropy"], strict=True):
        panel.plot([row["step"] for row in metrics], [row.get(name, np.nan) for row in metrics])
        panel.set(xlabel="step", title=name)
    plt.savefig(picture := Path(__file__).with_suffix(".png"))
    print(f"The curves are in {{picture}}")


if __name__ == "__main__":
    main()
'''
SHORT_RUNS = {
    "ppo_discrete": "total_timesteps=60_000",
    "ppo_continuous_beta": "total_timesteps=120_000, gamma=0.9",
    ATARI: "total_timesteps=300_000",
}


def list_functions(source: str) -> dict[str, ast.FunctionDef]:
    """By name, and a class's own as Agent.predict."""
    functions = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef):
            functions[node.name] = node
        elif isinstance(node, ast.ClassDef):
            methods = [one for one in node.body if isinstance(one, ast.FunctionDef)]
            functions |= {f"{node.name}.{method.name}": method for method in methods}
    return functions


def list_hints(function: ast.FunctionDef, lines: list[str], names: set[str]) -> list[str]:
    """What the real body reads, calls and names, and its comments."""
    text = "\n".join(ast.unparse(statement) for statement in function.body)
    words = re.findall(r"(?<![.\w])(?:agent\.)?\w+\b(?!=)", text)
    facts = {
        "It reads": re.findall(r"\bargs\.(?!compile)\w+", text),
        "It uses": [word for word in words if word in names or word.startswith("agent.")],
        "It needs the keys": re.findall(r"[\[{ ]'(\w+)'[\]:]", text),
    }
    hints = [f"{lead} {', '.join(dict.fromkeys(found))}." for lead, found in facts.items() if found]
    for line in lines:
        code, _, comment = line.partition("# ")
        if comment.removeprefix("[practice]") and (not code.strip() or code.endswith(":  ")):
            hints.append(f"{code.strip()} {comment}".strip())  # those on a condition, or alone
    return hints


def leave_out(source: str, name: str) -> str:
    """The function keeps its signature and its docstring."""
    functions, lines = list_functions(source), source.splitlines()
    function = functions[name]
    has_docstring = ast.get_docstring(function) is not None
    first = function.body[0].end_lineno if has_docstring else function.body[0].lineno - 1
    indent, body = " " * function.body[0].col_offset, slice(first, function.end_lineno)
    names = {*functions, *re.findall(r"(?m)^class (\w+)", source)}
    comments = [
        line
        for hint in list_hints(function, lines[body], names)
        for line in wrap(hint, 100, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
    ]
    lines[body] = [*comments, f"{indent}raise NotImplementedError"]
    return "\n".join(lines) + "\n"


def make_handout(script: str, leave: tuple[str, ...]) -> str:
    source = read_script(script).partition(MARKER)[0]
    functions = list_functions(source)
    for name in dict.fromkeys(leave):
        if name not in functions:
            raise LessonError(
                f"{script} has no {name} above its line; it has {', '.join(functions)}"
            )
        source = leave_out(source, name)
    source = source.replace("# dependencies = [", '# dependencies = ["matplotlib",\n#     ', 1)
    return source + MAIN.format(settings=SHORT_RUNS[script])


def main(
    path: Annotated[Path, tyro.conf.Positional],
    script: Literal["ppo_discrete", "ppo_atari", "ppo_continuous_beta"] = "ppo_discrete",
    leave: tuple[str, ...] = ("compute_gae", "ppo_loss", "update"),
) -> int:
    """Write a handout from today's script. Run, it trains and draws its curves.

    Args:
        path: the new file
        script: the script to make it from
        leave: the functions to leave out, such as collect or Agent.predict; none gives the answers
    """
    write_new(path.expanduser(), make_handout(script, leave))
    print(f"Wrote {path}. Left to write: {', '.join(leave) or 'nothing'}")
    return 0


if __name__ == "__main__":
    run_command(main)

"""Carry the recipes over to changed scripts, by a three-way merge: python -m recipes.carry

A recipe that will not merge is left as recipes/NAME.merge.py, with conflict markers. Settle them
there, and run this again.
"""

import difflib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import tyro


def run(*command: str | Path, folder: Path) -> subprocess.CompletedProcess:
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def list_versions(script: Path) -> Iterator[str]:
    """The script as it is, and then as each commit left it, the newest first."""
    yield script.read_text(encoding="utf-8")
    commits = run("git", "log", "--format=%H", "--", script.name, folder=script.parent)
    for commit in commits.stdout.split():
        yield run("git", "show", f"{commit}:./{script.name}", folder=script.parent).stdout


def merge(recipe: Path, script: Path) -> str | None:
    """Today's script with the recipe in it, or None if the recipe fits no version of the script."""
    with TemporaryDirectory() as name:
        scratch = Path(name)
        for version in list_versions(script):
            (scratch / "base").write_text(version, encoding="utf-8")
            patch = ["patch", "--force", "--fuzz=0", "-o", "recipe", "base"]
            if run(*patch, recipe, folder=scratch).returncode == 0:
                return run(
                    "git", "merge-file", "-p", "recipe", "base", script, folder=scratch
                ).stdout
    return None


def carry(recipe: Path) -> str:
    """Rewrite the recipe against today's script. Returns what is left to do by hand."""
    script = recipe.parent.parent / recipe.read_text(encoding="utf-8").split()[1]
    draft = recipe.with_suffix(".merge.py")
    merged = draft.read_text(encoding="utf-8") if draft.exists() else merge(recipe, script)
    if not merged:
        return f"it fits no version of {script.name} that git has"
    if "\n<<<<<<< " in merged or "\n>>>>>>> " in merged:
        draft.write_text(merged, encoding="utf-8")
        return f"settle the conflicts in {draft}"
    before = script.read_text(encoding="utf-8").splitlines(keepends=True)
    lines = difflib.unified_diff(before, merged.splitlines(keepends=True), script.name, "mine.py")
    recipe.write_text("".join(lines), encoding="utf-8", newline="\n")
    draft.unlink(missing_ok=True)
    return ""


def main(folder: Path = Path(__file__).parent) -> int:
    """Carry each diff in the folder over to the script of the same name in the folder above it."""
    recipes = sorted(folder.resolve().glob("*.diff"))
    problems = {recipe.stem: problem for recipe in recipes if (problem := carry(recipe))}
    print(f"{len(recipes) - len(problems)} of {len(recipes)} recipes fit today's scripts")
    for name, problem in problems.items():
        print(f"{name} needs a hand: {problem}")
    return int(bool(problems))


if __name__ == "__main__":
    try:
        sys.exit(tyro.cli(main, description=__doc__))
    except OSError as error:
        sys.exit(f"error: {error}")

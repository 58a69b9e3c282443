"""Names what a result is made with: the code and its probe, the commit, packages and hardware."""

import ast
import importlib
import platform
import re
import subprocess
import threading
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import joblib
import torch

from benchmark import ROOT, SCRIPTS, BenchmarkError
from benchmark.probes import digest_probe, read_probe
from benchmark.suites import Job, Task, digest

PACKAGES = {"torch", "numpy", "gymnasium", "ale-py", "mujoco", "box2d", "stable-baselines3"}
ENTRY_POINT = re.compile(r"(?P<module>\w+(\.\w+)*):\S+")  # as gym.make and gym.register take one
PARSING = (
    threading.Lock()
)  # jobs start in threads, and ast.parse is not thread-safe in some 3.11 releases


def list_jobs(task: Task, peer: bool = False) -> list[Job]:
    """A job for each seed, bound to the code as it is now."""
    if peer:
        return [Job(task, seed, hash_code(task, peer), peer) for seed in task.peer_seeds]
    code, probe = hash_code(task), name_behaviour(task)
    return [Job(task, seed, code, probe=probe) for seed in task.seeds]


def name_behaviour(task: Task) -> str:
    """The digest of the task's probe, and of its own module, which no probe plays."""
    if task.script not in SCRIPTS or not (probe := read_probe(task)):
        return ""
    module = read_trees(find_task_module(task.env_id, [Path.cwd(), ROOT]), [Path.cwd()])
    return digest(digest_probe(probe) + spell(module), length=12) if module else digest_probe(probe)


def hash_code(task: Task, peer: bool = False) -> str:
    """Covers the script, the task's own module, and what they import from the user's folders."""
    if peer:
        return hash_peer(task)
    script = (
        find_module(task.script, [Path.cwd(), ROOT])[0]
        if task.script in SCRIPTS
        else Path(task.script)
    )
    folders = [script.parent, Path.cwd()]
    trees = read_trees([script, *find_task_module(task.env_id, [*folders, ROOT])], folders)
    return digest(spell(trees), length=12)


def hash_peer(task: Task) -> str:
    """Of the script it takes only the defaults; the flags are in the job's command."""
    from benchmark.peer import HONOURED  # Stable-Baselines3 is slow to import

    defaults = vars(importlib.import_module(task.script).Args())
    settings = sorted((name, repr(value)) for name, value in defaults.items() if name in HONOURED)
    module = read_trees(find_task_module(task.env_id, [Path.cwd(), ROOT]), [Path.cwd()])
    return digest(spell([parse(ROOT / "benchmark/peer.py"), *module, settings]), length=12)


def read_trees(files: list[Path], folders: list[Path]) -> list[ast.Module]:
    """The files' syntax trees, and those of all that they import from the folders."""
    waiting, trees = list(files), {}
    while waiting:
        if (path := waiting.pop().resolve()) not in trees:
            trees[path] = parse(path)
            waiting += [
                file for name in list_imports(trees[path]) for file in find_module(name, folders)
            ]
    return list(trees.values())


def find_task_module(env_id: str, folders: list[Path]) -> list[Path]:
    """The files behind module:Name-v0, which may be installed. Nothing is imported."""
    if not (entry_point := ENTRY_POINT.fullmatch(env_id)):
        return []
    name = entry_point["module"]
    installed = find_spec(name.partition(".")[0])
    places = (
        [*(installed.submodule_search_locations or [installed.origin or ""])] if installed else []
    )
    return find_module(name, [*folders, *(Path(place).parent for place in places)])


def find_module(name: str, folders: list[Path]) -> list[Path]:
    """A module's file, or all those of a package, from the first folder that has it."""
    for folder in folders:
        stem = folder.joinpath(*name.split("."))
        if (stem / "__init__.py").is_file():
            return sorted(stem.rglob("[!.]*.py"))
        if stem.with_suffix(".py").is_file():
            return [stem.with_suffix(".py")]
    return []


def list_imports(tree: ast.Module) -> list[str]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Constant) and (
            entry_point := ENTRY_POINT.fullmatch(str(node.value))
        ):
            names.append(entry_point["module"])
    return names


def parse(path: Path) -> ast.Module:
    try:
        with PARSING:
            return ast.parse(path.read_bytes(), path.name)
    except (OSError, SyntaxError, ValueError) as error:
        raise BenchmarkError(f"cannot read {path}: {error}") from error


def spell(node: object) -> str:
    """A syntax tree as text, without the empty fields that each Python adds to ast.dump."""
    if isinstance(node, list):
        return f"[{','.join(spell(item) for item in node if not is_docstring(item))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = dict(ast.iter_fields(node))
    if isinstance(node, ast.JoinedStr):  # some versions pad an f-string with empty pieces
        fields["values"] = [
            part
            for part in node.values
            if not (isinstance(part, ast.Constant) and part.value == "")
        ]
    filled = [
        f"{name}={spell(value)}"
        for name, value in sorted(fields.items())
        if value not in (None, [])
    ]
    return f"{type(node).__name__}({','.join(filled)})"


def is_docstring(node: object) -> bool:
    return (
        isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    )


def describe_commit() -> str:
    """The last commit that changed a script, marked if they have been edited since."""

    def git(*words: str) -> str:
        return subprocess.check_output(
            ["git", *words, "--", "ppo_*.py"], cwd=ROOT, text=True, stderr=subprocess.PIPE
        )

    try:
        return git("log", "-1", "--format=%h").strip() + (
            " with edits" if git("status", "--porcelain") else ""
        )
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def describe_machine() -> dict[str, str]:
    versions = {
        package.name.lower().replace("_", "-"): package.version for package in distributions()
    }
    packages = [f"{name} {versions[name]}" for name in sorted(PACKAGES & versions.keys())]
    cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return {
        "commit": describe_commit(),
        "packages": ", ".join([f"python {platform.python_version()}", *packages]),
        "hardware": f"{cpu}, {joblib.cpu_count()} cores, {gpu}",
    }

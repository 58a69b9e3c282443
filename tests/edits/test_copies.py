"""The scripts repeat each other on purpose. These tests keep the copies in step, and each one whole."""

import ast
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from dataclasses import fields
from pathlib import Path

from command_line import succeed, to_flags
from helpers import MARKER, ROOT, SCRIPTS, VECTOR_SCRIPTS, load, same_weights, tiny, train_tiny

import ppo_atari
import ppo_continuous_beta

# Every other definition that two scripts share by name must be the same to the letter.
OWN = {"SCRIPT", "TaskArgs", "PPOArgs", "EvalArgs", "make_env", "Agent", "make_optimizer", "_upgrade", "check_args"}
OWN |= {"_predict", "_choose_actions", "play_episode", "_NUMPY_OPERATIONS", "_find_action_problem", "_AgentMethods"}
OWN_TO_ATARI = OWN | {"RunArgs", "_act", "_set_up", "learn", "train", "make_checkpoint", "restore_agent", "_speed_up"}
OWN_TO_ATARI |= {"_vectorize", "_choose_inherited", "_explain_env", "_make_checked_env", "_Guard"}


def read_definitions(script):
    lines, definitions = Path(script.__file__).read_text().splitlines(), {}
    for node in ast.parse("\n".join(lines)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            first = min(part.lineno for part in [node, *node.decorator_list])
            definitions[node.name] = lines[first - 1 : node.end_lineno]
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            definitions[re.match(r"\w+", lines[node.lineno - 1])[0]] = lines[node.lineno - 1 : node.end_lineno]
    return definitions


def read_header(script):
    block = re.search(r"# /// script\n(.*?)# ///\n", Path(script.__file__).read_text(), re.DOTALL)[1]
    return tomllib.loads(re.sub(r"(?m)^# ", "", block))


def test_shared_definitions_are_identical():
    discrete, atari, beta = map(read_definitions, SCRIPTS)
    assert {"compute_gae", "ppo_loss", "gradient_step"} <= discrete.keys() & atari.keys() & beta.keys()
    for other, own in [(atari, OWN_TO_ATARI), (beta, OWN)]:
        for name in (discrete.keys() & other.keys()) - own:
            assert other[name] == discrete[name], name


def test_the_update_loop_is_identical():
    loops = {re.search(r"# 3\. Update.*?yield Iteration", Path(s.__file__).read_text(), re.DOTALL)[0] for s in SCRIPTS}
    assert len(loops) == 1


def test_the_part_above_the_line_is_short_stands_alone_and_learns(script):
    above = Path(script.__file__).read_text().partition(MARKER)[0]
    assert above.count("\n") <= (400 if script is ppo_continuous_beta else 350)
    assert not re.search(r"torch(\.\w+)*\._", above)
    settings = {name: value for name, value in tiny(script).items() if name in script.get_names(script._AlgorithmArgs)}
    Path("cut.py").write_text(above.rstrip() + "\n")
    subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", "--select=F", "cut.py"], check=True)
    cut = runpy.run_path("cut.py")
    script.seed_everything(1)  # the scripted environment draws from the global generators
    iterations = list(cut["learn"](cut["Args"](**settings)))
    whole = train_tiny(script, cuda=True)
    assert [score for iteration in iterations for _, score, _ in iteration.episodes] == whole.episodic_returns
    assert same_weights({"agent": iterations[-1].agent.cpu().state_dict()}, load())


def test_headers_agree_with_the_requirements():
    requirements = set((ROOT / "requirements.txt").read_text().split())
    assert set(read_header(ppo_atari)["dependencies"]) == requirements
    plain = {line.replace("[atari]", "") for line in requirements if not line.startswith(("ale", "opencv", "stable"))}
    for script in VECTOR_SCRIPTS:
        assert set(read_header(script)["dependencies"]) == plain
    python = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
    assert {read_header(script)["requires-python"] for script in SCRIPTS} == {python}


def test_a_lone_copy_trains_its_default_task(script, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    copy = shutil.copy(script.__file__, "mine.py")
    flags = to_flags(tiny(script, env_id=script.Args.env_id, plain=False))
    # Stand-ins that fail on import show what the copy does not need.
    unneeded = [other.SCRIPT for other in SCRIPTS] + ["wandb", "imageio"]
    for name in unneeded + ["ale_py", "cv2", "stable_baselines3"] * (script is not ppo_atari):
        Path(f"{name}.py").write_text("raise ImportError")
    subprocess.run([sys.executable, copy, *flags], check=True)
    assert load()["global_step"] == 64


def test_importing_changes_nothing_global(script):
    Path("check.py").write_text(
        "import os, signal, threading, torch\n"
        "def state(): return torch.get_num_threads(), torch.get_rng_state().tolist(), signal.getsignal(2)\n"
        f"before = state(); import {script.SCRIPT}; print(state() == before, threading.active_count())\n"
    )
    assert succeed("check.py").split()[-2:] == ["True", "1"]
    assert not [name for name in os.listdir() if not name.endswith((".py", ".log"))]


def test_help_is_grouped_and_explains_each_flag(script, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    output = succeed(script, help=True)
    assert re.findall(r"(\w+) options", output) == ["task", "ppo", "run", "evaluation"]
    for name in {option.name.replace("_", "-") for option in fields(script.Args)} - {"typed-flags"}:
        assert re.search(rf" --{name}[ ,][^(]*? [a-z]+ [^(]*\(", output), name

"""The scripts repeat each other on purpose. These tests keep them in step, and each one whole."""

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

import pytest
from command_line import succeed, to_flags
from helpers import MARKER, ROOT, SCRIPTS, VECTOR_SCRIPTS, load, same_weights, tiny, train_tiny

import ppo_atari
import ppo_continuous_beta

# Every other definition that two scripts share by name must be the same to the letter.
OWN = {"SCRIPT", "TaskArgs", "PPOArgs", "Args", "Agent", "make_env", "train", "evaluate"}
OWN |= {"load_checkpoint", "check_args"}
OWN_TO_BETA = OWN | {"make_optimizer", "orthogonal", "Tidy"}
OWN_TO_ATARI = OWN | {"learn", "Rollout", "collect", "make_batch", "Tidy", "make_envs", "set_up"}
OWN_TO_ATARI |= {"name_the_cause", "describe_run", "describe_spaces", "play", "inherit", "restore"}


def read_definitions(script):
    lines, definitions = Path(script.__file__).read_text().splitlines(), {}
    for node in ast.parse("\n".join(lines)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            first = min(part.lineno for part in [node, *node.decorator_list])
            definitions[node.name] = lines[first - 1 : node.end_lineno]
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            definitions[re.match(r"\w+", lines[node.lineno - 1])[0]] = lines[
                node.lineno - 1 : node.end_lineno
            ]
    return definitions


def read_header(script):
    block = re.search(r"# /// script\n(.*?)# ///\n", Path(script.__file__).read_text(), re.DOTALL)[
        1
    ]
    return tomllib.loads(re.sub(r"(?m)^# ", "", block))


def test_shared_definitions_are_identical():
    discrete, atari, beta = map(read_definitions, SCRIPTS)
    assert {"compute_gae", "ppo_loss", "update"} <= discrete.keys() & atari.keys() & beta.keys()
    for other, own in [(atari, OWN_TO_ATARI), (beta, OWN_TO_BETA)]:
        for name in (discrete.keys() & other.keys()) - own:
            assert other[name] == discrete[name], name


def test_ppo_comes_first(script):
    text = Path(script.__file__).read_text()
    starts = {"def learn(": 110, "# ---- The agent": 310}
    for start, limit in starts.items():
        assert text[: text.index(start)].count("\n") < limit, start
    order = re.findall(r"(?m)^(?:def|class) (\w+)", text[text.index("def learn(") :])[:8]
    assert " ".join(order) == "learn Rollout collect compute_gae Batch make_batch update ppo_loss"
    assert max(map(len, text.splitlines())) <= 100


IS_OVER = pytest.mark.xfail(strict=True, reason="the script is over this limit")


def all_but(*over):
    cases = [pytest.param(one, marks=IS_OVER if one in over else ()) for one in SCRIPTS]
    return pytest.mark.parametrize("script", cases, ids=lambda script: script.SCRIPT)


@all_but(ppo_continuous_beta)
def test_the_cut_comes_by_its_line(script):
    assert Path(script.__file__).read_text().partition(MARKER)[0].count("\n") < 560


@IS_OVER
def test_a_script_fits_its_limit(script):
    text = Path(script.__file__).read_text()
    assert text.count("\n") <= 1000 and len(text) <= 44_000


@all_but(*VECTOR_SCRIPTS)
def test_a_script_grows_no_further(script):
    text = Path(script.__file__).read_text()
    assert text.count("\n") <= 1170 and len(text) <= 58_400


def test_a_script_stays_plain(script):
    text = Path(script.__file__).read_text()
    nodes = list(ast.walk(ast.parse(text)))
    assert not [
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr)
    ]
    names = [
        node.name
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    ]
    assert len(names) == len(set(names))


def test_the_part_above_the_line_stands_alone_and_learns(script):
    above = Path(script.__file__).read_text().partition(MARKER)[0]
    Path("cut.py").write_text(above.rstrip() + "\n")
    below = ["restore", "start_workers", "NativeGame", "NativeGames"]  # a resume, and backends
    lint = ["ruff", "check", "--isolated", "--select=F821", f"--config=builtins={below}"]
    subprocess.run([sys.executable, "-m", *lint, "cut.py"], check=True)
    cut = runpy.run_path("cut.py")
    iterations = list(cut["learn"](cut["Args"](**tiny(script))))
    whole = train_tiny(script)
    assert [
        score for iteration in iterations for _, score, _ in iteration.episodes
    ] == whole.episodic_returns
    assert same_weights({"agent": iterations[-1].agent.cpu().state_dict()}, load())


def test_headers_agree_with_the_requirements():
    requirements = set((ROOT / "requirements.txt").read_text().split())
    assert set(read_header(ppo_atari)["dependencies"]) == requirements
    plain = {
        line.replace("[atari]", "")
        for line in requirements
        if not line.startswith(("ale", "joblib", "opencv", "stable"))
    }
    for script in VECTOR_SCRIPTS:
        assert set(read_header(script)["dependencies"]) == plain
    python = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
    assert {read_header(script)["requires-python"] for script in SCRIPTS} == {python}


def test_a_lone_copy_trains_its_default_task(script, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    copy = shutil.copy(script.__file__, "mine.py")
    flags = to_flags(tiny(script, env_id=script.Args.env_id))
    # Stand-ins that fail on import show what the copy does not need.
    unneeded = [other.SCRIPT for other in SCRIPTS] + ["wandb", "imageio"]
    for name in unneeded + ["ale_py", "cv2", "joblib", "stable_baselines3"] * (
        script is not ppo_atari
    ):
        Path(f"{name}.py").write_text("raise ImportError")
    subprocess.run([sys.executable, copy, *flags], check=True)
    assert load()["global_step"] == 64


def test_importing_changes_nothing_global(script):
    Path("check.py").write_text(
        "import os, signal, threading, torch\n"
        "def state():\n"
        "    return torch.get_num_threads(), torch.get_rng_state().tolist(), signal.getsignal(2)\n"
        f"before = state(); import {script.SCRIPT}\n"
        "print(state() == before, threading.active_count())\n"
    )
    assert succeed("check.py").split()[-2:] == ["True", "1"]
    assert not [name for name in os.listdir() if not name.endswith((".py", ".log"))]


def test_help_explains_each_flag(script, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    output = succeed(script, help=True)
    for name in {option.name.replace("_", "-") for option in fields(script.Args)}:
        assert re.search(rf" --{name}[ ,][^(]*? [a-z]+ [^(]*\(", output), name


def test_learn_keeps_to_the_cpu_when_asked(script, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert script.set_up(script.Args()).type == "cuda"
    assert next(script.learn(script.Args(**tiny(script)))).agent.device.type == "cpu"

"""The checks of lessons/ are the tests of the algorithm. These run them, and see them bite."""

import subprocess
from pathlib import Path

import pytest
import tyro
from faults import FAULTS
from helpers import MARKER, ROOT, SCRIPTS, edit, import_mine, is_atari
from plant_faults import plant
from slips import SLIPS

import ppo_continuous_beta
import ppo_discrete
from lessons import LessonError, check
from lessons.copies import Copy


def run_check(capsys, *words):
    return tyro.cli(check.main, args=list(map(str, words))), capsys.readouterr().out


@pytest.mark.parametrize(
    ("script", "part"),
    [(script, part) for script in SCRIPTS for part in check.list_parts(script.SCRIPT)],
    ids=lambda value: getattr(value, "SCRIPT", value),
)
def test_the_scripts_pass(script, part):
    assert not check.find_problem(Copy(script), part)


def list_cases(faults):
    """Where the scripts share the code, only the first is not slow."""
    return [
        pytest.param(
            fault,
            script,
            id=f"{fault.part}-{fault.name}-{script}",
            marks=[pytest.mark.slow] * (script != fault.scripts[0]),
        )
        for fault in faults
        for script in fault.scripts
    ]


@pytest.mark.parametrize(("fault", "script"), list_cases([*FAULTS, *SLIPS]))
def test_a_fault_is_found_by_its_own_check(fault, script):
    assert plant(fault, script)


def test_the_command_names_the_first_broken_part_and_what_it_expected(capsys):
    mine = edit(
        ppo_discrete,
        ("-torch.min(ratio", "-torch.max(ratio"),
        ("loss - args.ent", "loss + args.ent"),
    )
    status, output = run_check(capsys, mine)
    assert status == 1 and output.count("BROKEN") == 1 and "entropy bonus" not in output
    assert output.splitlines()[-1] == (
        "surrogate: the mean policy loss for a ratio of 1.5, an advantage of 2 and clip_coef 0.3: "
        "expected -2.6, got -3"
    )
    status, output = run_check(
        capsys, mine, "--only", "surrogate", "entropy", "--skip", "surrogate"
    )
    assert status == 1 and output.splitlines()[-1].startswith("entropy: ")


def list_fair_edits(script):
    """Another network, a random term in the loss, a term in update, and the paper's value loss."""
    term = "    noisy = old.observations + torch.randint_like(old.observations, 2)\n"
    term += "    loss = loss + 0.1 * (agent.policy_and_value(noisy)[1] - values).square().mean()\n"
    decay = "            loss = loss + 1e-4 * sum(one.square().sum() for one in parameters)\n"
    layers = ("nn.Tanh()", "nn.LayerNorm(outputs), nn.ReLU()")
    if is_atari(script):
        layers = "orthogonal(nn.Conv2d(64, 64, kernel_size=3, stride=1))", "nn.GroupNorm(1, 64)"
    return [
        layers,
        ("    return loss, {\n", f"{term}    return loss, {{\n"),
        ("            optimizer.zero_grad()\n", f"{decay}            optimizer.zero_grad()\n"),
        ("0.5 * errors.mean()", "errors.mean()"),
        ("fused=True", "fused=True, weight_decay=1e-4"),
        ("(1 - step / last_step)", "(1 + np.cos(np.pi * step / last_step)) / 2"),
    ]


@pytest.mark.parametrize(
    "script",
    [ppo_discrete, *(pytest.param(other, marks=pytest.mark.slow) for other in SCRIPTS[1:])],
    ids=lambda script: script.SCRIPT,
)
def test_a_copy_with_another_network_and_more_terms_passes(script, capsys):
    status, output = run_check(capsys, edit(script, *list_fair_edits(script)))
    assert status == 0 and output.endswith("It passes every check.\n"), output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "departs"),
    [
        ("masks", []),
        ("gaussian", []),
        ("schedule", []),
        ("kl-penalty", ["surrogate"]),
        ("no-bootstrap", ["advantages", "rollout"]),
        ("curiosity", ["rollout", "units"]),
    ],
)
def test_a_recipe_departs_only_where_it_means_to(name, departs):
    diff = ROOT / f"recipes/{name}.diff"
    subprocess.run(["patch", "-o", "mine.py", ROOT / diff.read_text().split()[1], diff], check=True)
    copy = Copy(import_mine())
    assert [
        part for part in check.list_parts(copy.kind) if check.find_problem(copy, part)
    ] == departs


def test_a_cut_copy_that_trains_when_run_is_checked_and_not_run(capsys):
    above = Path(ppo_continuous_beta.__file__).read_text().partition(MARKER)[0]
    loop = "for iteration in learn(Args()):\n    raise SystemExit('it ran')\n"
    Path("my copy.py").write_text((above + loop).replace("\n", "\r\n"), encoding="utf-8-sig")
    status, output = run_check(capsys, "my copy.py", "--only", "advantages", "saving")
    assert status == 0 and "passes 2 of the" in output


def test_a_crash_is_named_by_its_line_in_the_copy(capsys):
    mine = edit(ppo_discrete, ("advantages = deltas.copy()", "advantages = delta.copy()"))
    status, output = run_check(capsys, mine)
    assert status == 1 and "raised NameError" in output and "advantages = delta.copy()" in output


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"def f(:", "is not Python"),
        ("x = 1".encode("utf-16"), "is not Python in UTF-8"),
        (b"x = 1", "sets SCRIPT"),
        (b"import no_such_module", "does not load: line 1 raised ModuleNotFoundError"),
    ],
)
def test_what_is_not_a_copy_is_refused(source, cause, capsys):
    Path("mine.py").write_bytes(source)
    with pytest.raises(LessonError, match=cause):
        run_check(capsys, "mine.py")


@pytest.mark.parametrize("words", [["--only", "gae"], ["--only", "lives"]])
def test_checking_nothing_is_not_a_pass(words, capsys):
    with pytest.raises(LessonError, match="advantages, shapes"):
        run_check(capsys, ROOT / "ppo_discrete.py", *words)

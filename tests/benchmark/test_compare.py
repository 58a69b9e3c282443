import os
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import tyro
from helpers import read_curves
from torch.utils.tensorboard import SummaryWriter

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")

from benchmark import ROOT, BenchmarkError, compare, draw, pages, run_command
from benchmark.curves import VITALS
from benchmark.suites import Job, Task

COMMON = ["--tasks", "CartPole-v1", "--steps", "2.56e2", "--seeds", "1", "--workers", "1"]
COMMON += ["--flags=--num-envs 1 --num-steps 64 --gamma 0.5"]
ODD_NAME = "_../a|b $\\x$ *=1"


def call(module, *words):
    return tyro.cli(module.main, args=[str(word) for word in words])


def read_rows(out):
    lines = Path(out, "README.md").read_text("utf-8").splitlines()
    return [
        [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        for line in lines
        if line.startswith("| ") and line[2:5] not in ("Var", "---")
    ]


def make_run(folder, seed, score, env_id="A-v0", steps=100, **settings):
    """An episode every ten steps, whose return is the score."""
    Path(folder).mkdir(parents=True)
    rows = [] if score is None else [f"{step},{score},10\n" for step in range(10, steps + 1, 10)]
    settings |= {"env_id": env_id, "seed": seed, "num_envs": 1, "num_steps": 10}
    torch.save(
        {"script": "ppo_discrete", "global_step": steps, "num_episodes": len(rows)}
        | {"settings": settings},
        f"{folder}/checkpoint.pt",
    )
    torn = "110,9"  # a killed run's last row, which its checkpoint does not count
    Path(folder, "episodes.csv").write_text(
        "global_step,episodic_return,episodic_length\n" + "".join(rows) + torn
    )


def test_an_edited_copy_is_trained_resumed_skipped_and_after_an_edit_trained_afresh(capsys):
    copy = Path("my copy.py")
    copy.write_bytes((ROOT / "ppo_discrete.py").read_bytes())
    words = [*COMMON, "--variant", ODD_NAME, "'my copy.py' --gamma 0.9"]
    assert call(compare, *words, "--stop-at", 128) == 0
    assert read_rows("runs/compare")[0][1:7] == ["0 of 1", "", "", "", "", "baseline, incomplete"]

    assert call(compare, *words) == 0
    [folder] = Path("runs/compare/runs").iterdir()
    saved = torch.load(folder / "checkpoint.pt")
    assert (saved["global_step"], saved["settings"]["gamma"], saved["settings"]["num_steps"]) == (
        256,
        0.9,
        64,
    )
    [trained] = read_rows("runs/compare")
    assert call(draw, "--variant", ODD_NAME, folder) == 0
    assert read_rows("runs/draw") == [trained] and trained[1] == "1 of 1"
    curves = read_curves(folder)
    medians = [np.median(curves[f"losses/{name}"][:, 1]) for name in VITALS]
    assert list(map(float, trained[7:])) == pytest.approx(medians, rel=0.01)

    capsys.readouterr()
    copy.write_bytes(b"# only a comment\n" + copy.read_bytes())
    assert call(compare, *words) == 0
    assert "1 of 1 runs are already finished" in capsys.readouterr().out

    copy.write_bytes(copy.read_bytes().replace(b"import os", b"raise SystemExit('error: my edit')"))
    assert call(compare, *words) == 1
    assert "error: my edit" in capsys.readouterr().out
    # The earlier code's result does not stand in.
    assert read_rows("runs/compare")[0][1] == "0 of 1"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (
            ["--variant", "a", "ppo_discrete", "--variant", "a", "ppo_atari"],
            "two variants are named a",
        ),
        (["--variant", " ", "ppo_discrete"], "visible text"),
        (["--variant", "a", "missing.py"], "cannot read .*missing.py"),
        (["--variant", "a", "python mine.py"], "variant a: script must"),
        (["--variant", "a", "ppo_discrete --seed 7"], "variant a: flags cannot hold --seed"),
        (["--variant", "a", "ppo_discrete --env-kwargs '{"], "variant a: No closing quotation"),
        (["--variant", "a", "ppo_discrete", "--steps", "1.5"], "whole numbers"),
        (["--variant", "a", "ppo_discrete", "--tasks", "A-v0", "A-v0"], "overwrite each other"),
        (["--variant", "a", "ppo_discrete", "--threads", "0"], "above 0"),
        (["--variant", "a", "ppo_discrete", "--out", "."], "would be overwritten"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(words, cause):
    Path("README.md").write_text("# My project")
    with pytest.raises(BenchmarkError, match=cause):
        call(compare, *COMMON, *words)
    assert [path.name for path in Path().iterdir()] == ["README.md"]


def test_flags_can_follow_a_space_and_a_mistake_gets_a_sentence(monkeypatch):
    words = [*COMMON[:-1], "--variant", "a", "ppo_discrete", "--flags", "--seed 7"]
    monkeypatch.setattr(sys, "argv", ["compare", *words])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit, match="error: variant a: flags cannot hold --seed"):
        run_command(compare.main)


def test_variant_names_get_files_of_their_own_inside_the_folder():
    names = ["a b", "a_b", "A_b", "../a", "a\\b:c", "é" * 300]
    files = [Job(Task("A-v0", "ppo_discrete", 1, [1], variant=name), 1, "").name for name in names]
    for file in files:
        Path(file).touch()
    assert len({path.name.casefold() for path in Path().iterdir()}) == len(names)


def test_tables_and_legends_give_each_variants_figures_and_its_name_as_text(monkeypatch):
    for seed in range(1, 5):
        for env_id, scale in [("A-v0", 10), ("B-v0", 1000)]:
            make_run(f"base/{env_id}-{seed}", seed, scale * seed, env_id)
            make_run(f"odd/{env_id}-{seed}", seed, scale * (seed + 7), env_id)
    figures, save = [], pages.Figure.savefig
    monkeypatch.setattr(
        pages.Figure,
        "savefig",
        lambda *args, **more: (figures.append(args[0]), save(*args, **more)),
    )
    call(draw, "--variant", "1e-3", "base", "--variant", ODD_NAME, *Path("odd").iterdir())
    rows = read_rows("runs/draw")
    assert rows[0] == ["1e-3", "4 of 4", "25", "10 to 40", "", "", "baseline", "", "", ""]
    assert rows[1][0] == r"\_../a\|b \$\\x\$ \*=1"
    assert rows[1][1:7] == ["4 of 4", "95", "80 to 110", "1.00", "1.00 to 1.00", "better"]
    assert [row[1:3] for row in rows[4:]] == [["8 of 8", "0.15"], ["8 of 8", "0.85"]]
    assert [text.get_text() for text in figures[0].legends[0].get_texts()] == [
        "1e-3, 4 seeds",
        f"{ODD_NAME}, 4 seeds",
    ]
    assert sorted(os.listdir("runs/draw")) == ["A-v0.png", "B-v0.png", "README.md"]


@pytest.mark.parametrize(
    ("last", "flags", "verdict", "notice"),
    [
        ({}, [], "too few seeds to tell", "a verdict takes 4 seeds"),
        ({"score": None}, [], "no finished episode", "2 of 3"),
        ({"steps": 50}, [], "too few seeds to tell", "cut at step 50"),
        ({"steps": 50}, ["--steps", "1e2"], "incomplete", "2 of 3"),
        ({"steps": 0}, [], "incomplete", "at 100 steps"),
        ({"gamma": 0.5}, [], "too few seeds to tell", "differ in gamma"),
    ],
)
def test_what_cannot_be_told_is_said(last, flags, verdict, notice, capsys):
    for seed in (1, 2, 3):
        make_run(f"a/{seed}", seed, seed)
        make_run(
            f"b/{seed}", seed, **{"score": 10 + seed, "gamma": 0.9} | (last if seed == 3 else {})
        )
    call(draw, "--variant", "a", "a", "--variant", "b", "b", *flags)
    assert read_rows("runs/draw")[1][5:7] == ["", verdict]
    assert notice in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--variant a", "needs run folders"),
        ("--variant a nowhere", "nowhere is not a folder"),
        ("--variant a one --variant b one", "in both a and b"),
        ("--variant a one twin", "both seed 1"),
        ("--variant a damaged", "not a checkpoint"),
        ("--variant a short", "1 of the 10 episodes"),
        ("--variant a one --steps 0", "--steps must"),
    ],
)
def test_folders_that_cannot_be_drawn_are_named(words, cause):
    for folder in ("one", "twin", "damaged", "short"):
        make_run(folder, 1, 1)
    Path("damaged/checkpoint.pt").write_text("half")
    Path("short/episodes.csv").write_text("global_step,episodic_return,episodic_length\n10,1,10\n")
    with pytest.raises(BenchmarkError, match=cause):
        call(draw, *words.split())


@pytest.mark.parametrize(
    "save",
    [
        lambda row, number: ",".join(
            [f'"{number or ""}"', *(cell if number else f'"{cell}"' for cell in row)]
        ),
        lambda row, _: ";".join(row).replace(".", ","),
        lambda row, _: "\t".join(row),
    ],
    ids=["R", "semicolons", "tabs"],
)
def test_episodes_saved_again_by_another_program_give_the_same_report(save):
    make_run("run", 1, 1.5)
    call(draw, "--variant", "a", "run")
    clean = read_rows("runs/draw")
    rows = [line.split(",") for line in Path("run/episodes.csv").read_text().splitlines()]
    Path("run/episodes.csv").write_text(
        "\n".join(save(row, number) for number, row in enumerate(rows))
    )
    call(draw, "--variant", "a", "run")
    assert read_rows("runs/draw") == clean and clean[0][2] == "1.5"


@pytest.mark.parametrize("name", ["# big", "- big", "1. big", "> big", "    big", "[big](x)"])
def test_a_name_that_looks_like_markdown_is_shown_as_text(name):
    markdown = pytest.importorskip("markdown")  # TensorBoard brings it
    tags = []
    make_run("run", 1, 1)
    for each in (name, "big"):
        draw.main([[each, "run"]])
        page = markdown.markdown(
            Path("runs/draw/README.md").read_text("utf-8"), extensions=["tables"]
        )
        tags.append(re.findall(r"<\w+", page))
    assert tags[0] == tags[1]


@pytest.mark.parametrize(("factor", "is_noted"), [(0.2, True), (0.5, False), (2, False), (4, True)])
def test_a_variant_that_takes_steps_of_another_size_is_noted(factor, is_noted, capsys):
    for name, scale in [("a", 1), ("b", factor)]:
        for seed, kl in [(1, 0.01), (2, 0.02), (3, 0.9)]:
            make_run(f"{name}/{seed}", seed, seed)
            for killed_or_resumed in (7.0, kl):  # the later piece replaces the earlier
                with SummaryWriter(f"{name}/{seed}") as writer:
                    for step, share in [(10, 0.1), (50, 1), (100, 30), (110, 99), (120, 99)]:
                        writer.add_scalar(
                            "losses/approx_kl", scale * killed_or_resumed * share, step
                        )
                        writer.add_scalar("losses/explained_variance", np.nan, step)
    call(draw, "--variant", "a", "a", "--variant", "b", "b")
    assert [row[7:] for row in read_rows("runs/draw")] == [
        ["0.02", "", ""],
        [f"{0.02 * factor:g}", "", ""],
    ]
    assert (f"The KL of b is {factor} times the baseline's" in capsys.readouterr().out) == is_noted


def test_a_run_folder_of_the_first_release_is_drawn():
    call(draw, "--variant", "old", ROOT / "tests/released/ppo_discrete.shifted")
    assert read_rows("runs/draw")[0][:2] == ["old", "1 of 1"]

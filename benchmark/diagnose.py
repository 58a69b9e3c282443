"""Say why a run did not learn: python -m benchmark.diagnose runs/NAME"""

import os
import sys
import warnings
from pathlib import Path
from statistics import pstdev
from textwrap import fill, indent
from typing import Annotated, Any

import numpy as np
import tyro
from gymnasium import spaces
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark import BenchmarkError, run_command
from benchmark.curves import read_losses
from benchmark.findings import LARGE_KL, SMALL_KL, Evidence, count_window, list_findings
from benchmark.pages import format_number
from benchmark.playing import Record, StandIn, Witness, find_habits, play
from benchmark.results import RunFolder, read_episodes, read_run_folder
from examples.copies import import_script

PANELS = {
    "approx_kl": "KL of an update",
    "entropy": "Entropy",
    "clipfrac": "Clip fraction",
    "explained_variance": "Explained variance",
}


def gather(run: RunFolder, script: Any, settings: dict) -> Evidence:
    episodes = read_episodes(run.path, run.num_episodes)
    args = script.resolve_args(
        script.Args(evaluate=run.path, cuda=False, num_threads=1, **settings)
    )
    script.set_up(args)
    with script.guard(args), Witness(script.make_env(args)) as env:
        agent, space = script.Agent(env.observation_space, env.action_space, args), env.action_space
        script.restore({"agent": agent}, args)
        played = play(script, env, agent.eval(), args)
        chance, idle, size = play(script, env, StandIn(env.draw_action), args), None, 0
        if isinstance(space, spaces.Box):
            rest, size = np.zeros_like(space.low).clip(space.low, space.high), space.low.size
            idle = play(script, env, StandIn(rest.copy), args)
        goal = getattr(env.unwrapped.spec, "reward_threshold", None)
    try:
        habits = find_habits(script, args)
    except Exception as error:  # some simulators start only once in a process
        print(f"Its seed and its copies are unchecked, since another copy raised {error!r}")
        habits = None
    return Evidence(
        args=args,
        reached=run.reached,
        episodes=episodes,
        scores=average_returns(episodes),
        losses=read_losses(run.path, run.reached),
        agent=played,
        chance=chance,
        idle=idle,
        habits=habits,
        action_size=size,
        goal=np.inf if goal is None else goal,
    )


def average_returns(episodes: np.ndarray) -> np.ndarray:
    sums, ends = np.r_[0, episodes[:, 1].cumsum()], np.arange(len(episodes)) + 1
    starts = np.maximum(0, ends - count_window(episodes))
    return np.c_[episodes[:, 0], (sums[ends] - sums[starts]) / (ends - starts)]


def draw(run: Evidence, path: Path) -> None:
    figure = Figure(figsize=(11, 8), layout="constrained")
    layout: Any = [["return", "return"], *np.reshape(list(PANELS), (2, 2)).tolist()]
    panels = figure.subplot_mosaic(layout)
    returns = panels["return"]
    returns.set_title(f"Return on {run.args.env_id}", parse_math=False)
    some = run.episodes[:: len(run.episodes) // 3000 + 1]
    returns.plot(*some.T, ".", color="C0", alpha=0.15, markersize=4)
    returns.plot(*run.scores.T, color="C0", linewidth=2, label="Training, running mean")
    returns.axhline(run.agent.score, color="C2", linestyle=":", label="The saved agent")
    returns.axhline(run.chance.score, color="C3", linestyle="--", label="Random actions")
    returns.legend()
    for name, title in PANELS.items():
        panels[name].set_title(title)
        panels[name].plot(*run.losses.get(name, np.empty((0, 2))).T, linewidth=1)
    panels["approx_kl"].axhspan(SMALL_KL, LARGE_KL, color="C2", alpha=0.1)
    panels["approx_kl"].set_yscale("symlog", linthresh=1e-6)
    panels["approx_kl"].set_ylim(bottom=0)
    panels["clipfrac"].set_ylim(bottom=0)
    panels["explained_variance"].set_ylim(-1.05, 1.05)
    for panel in panels.values():
        panel.set_xlim(0, max(run.reached, 1))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.grid(alpha=0.3)
    figure.supxlabel("Agent steps")
    figure.savefig(path, dpi=100)


def describe(name: str, record: Record) -> str:
    mean, spread = format_number(record.score), format_number(pstdev(record.returns))
    capped = f", {record.capped} of them cut off" if record.capped else ""
    return f"{name} scores {mean} (spread {spread}) over {len(record.returns)} episodes{capped}."


def main(
    run: Annotated[Path, tyro.conf.Positional],
    script: str | None = None,
    env_id: str | None = None,
    max_steps: int = 5000,
    out: Path | None = None,
) -> int:
    """Draw a run's curves, play its task, and say what is amiss. Exits with 1 if anything is.

    Args:
        run: a run's folder
        script: the path of your copy, if that is what made the run
        env_id: the run's own id, if the script asks for it
        max_steps: cut off each episode that is played here after this many steps
        out: the picture; None is diagnosis.png in the run's folder
    """
    if max_steps < 1:
        raise BenchmarkError("--max-steps must be above 0")
    run = run.expanduser()
    run = run.parent if run.name == "checkpoint.pt" else run
    if not (run / "checkpoint.pt").exists():
        raise BenchmarkError(f"{run} is not a run's folder, which would hold a checkpoint.pt")
    folder = read_run_folder(run)
    picture = out.expanduser() if out else folder.path / "diagnosis.png"
    if picture.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BenchmarkError("--out must end in .png, .svg or .pdf")
    module = import_script(script or folder.script)
    if lost := folder.settings.keys() - vars(module.Args()) - {"plain"}:
        raise BenchmarkError(f"the run has a setting {min(lost)}: give its own copy as --script")
    sys.path.append(os.getcwd())  # where an id like module:Name-v0 expects the module
    settings = {"eval_max_steps": max_steps} | ({"env_id": env_id} if env_id else {})
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*action mask")  # a finding says it better
            evidence = gather(folder, module, settings)
    except module.RunError as error:
        raise BenchmarkError(str(error)) from error

    print(f"{evidence.args.env_id}, after {evidence.reached:,} steps")
    print(describe("The saved agent", evidence.agent))
    print(describe("A random policy", evidence.chance))
    if not evidence.losses:
        print("The folder has no curves, so the steps, the entropy and the critic are unchecked.")
    findings = list_findings(evidence)
    for title, sentences in findings.items():
        print(f"\n{title}.", indent(fill(sentences, 98, break_on_hyphens=False), "  "), sep="\n")
    if not findings:
        print("\nNothing looks amiss. If the return is still rising, raise --total-timesteps.")
    picture.parent.mkdir(parents=True, exist_ok=True)
    draw(evidence, picture)
    print(f"\nThe curves are in {picture}")
    return int(bool(findings))


if __name__ == "__main__":
    run_command(main)

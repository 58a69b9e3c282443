"""The probes, which keep stored results current for as long as the scripts learn the same."""

import importlib

import pytest
from faults import FAULTS
from helpers import import_edited

from benchmark.probes import (
    PROBES,
    find_difference,
    find_probe,
    list_stored_tasks,
    read_probe,
    replay,
)

TASKS = {find_probe(task).stem: task for task in list_stored_tasks()}


def find_task(script):
    return next(task for task in TASKS.values() if task.script == script and not task.flags)


def test_each_probe_belongs_to_a_suite():
    assert {path.stem for path in PROBES.iterdir()} == TASKS.keys()


@pytest.mark.parametrize("name", TASKS)
def test_the_scripts_learn_what_the_stored_results_were_made_with(name):
    assert not replay(TASKS[name]), "if that is meant: python -m benchmark.probes --record"


def difference_after(task, *changes):
    mine = import_edited(importlib.import_module(task.script), *changes)
    return find_difference(mine, read_probe(task))


@pytest.mark.parametrize(
    ("script", "old", "new"),
    [
        ("ppo_atari", "env = atari_wrappers.ClipRewardEnv(env)", "pass"),
        ("ppo_atari", "if args.anneal_lr:", "if False:"),
        ("ppo_atari", "update_epochs: int = 4", "update_epochs: int = 3"),
        ("ppo_atari", "env = atari_wrappers.EpisodicLifeEnv(env)", "pass"),
        ("ppo_atari", "if args.clip_vloss:", "if False:"),
        ("ppo_discrete", "if args.anneal_lr:", "if False:"),
        ("ppo_discrete", "num_envs: int = 16", "num_envs: int = 8"),
        ("ppo_discrete", ".clip(-10, 10", ".clip(-5, 5"),
        ("ppo_discrete", "eps=1e-5", "eps=1e-8"),
        ("ppo_continuous_beta", "range(5)", "range(4)"),
        ("ppo_discrete", "arcsinh(scaled / 2", "arcsinh(scaled / 3"),
        ("ppo_discrete", "np.median(rows, 0,", "np.mean(rows, 0,"),
        ("ppo_continuous_beta", "if args.norm_reward:", "if False:"),
        ("ppo_continuous_beta", "if args.norm_adv:", "if False:"),
    ],
)
def test_a_change_of_behaviour_is_noticed(script, old, new):
    assert difference_after(find_task(script), (old, new))


# These touch only what a probe leaves out: evaluation, a flag that no suite sets, figures that
# are only logged, and a Beta's rounding at its very ends.
UNSEEN = {"M8", "M10", "M11", "M12"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "script"),
    [(fault, script) for fault in FAULTS for script in fault.scripts if fault.name not in UNSEEN],
    ids=lambda value: getattr(value, "name", value),
)
def test_each_planted_fault_is_noticed(fault, script):
    def is_noticed(task):
        try:
            return difference_after(task, (fault.right, fault.wrong))
        except (KeyError, RuntimeError, ValueError):  # a crash fails the replay too
            return True

    assert any(is_noticed(task) for task in TASKS.values() if task.script == script)


def test_a_rename_and_a_new_flag_are_not():
    rename = (
        "    value_loss = 0.5 * errors.mean()",
        "    misses = errors\n    value_loss = misses.mean() / 2",
    )
    flag = "    norm_adv: bool", "    notes: str = ''\n    norm_adv: bool"
    assert not difference_after(find_task("ppo_discrete"), rename, flag)

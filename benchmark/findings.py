"""The signs of a run that did not learn, each with what to try."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmark.pages import format_number
from benchmark.playing import Habits, Record

LARGE_KL, SMALL_KL = 0.1, 1e-4  # healthy runs have a median of 0.001 to 0.05


@dataclass
class Evidence:
    args: Any
    reached: int
    episodes: np.ndarray  # rows of step and return
    scores: np.ndarray  # rows of step and the mean of the returns up to it
    losses: dict[str, np.ndarray]  # rows of step and value
    agent: Record
    chance: Record
    idle: Record | None  # for continuous actions: the one nearest 0, always
    habits: Habits | None  # unless a second copy would not start
    action_size: int  # the dimensions of a continuous action; 0 for a discrete one
    goal: float  # the score at which the task calls itself solved; inf if it names none

    def get_values(self, name: str) -> np.ndarray:
        values = self.losses.get(name, np.empty((0, 2)))[:, 1]
        return values[np.isfinite(values)]


def beats(first: Record, second: Record) -> bool:
    """By two standard errors."""
    variance = sum(np.var(one.returns, ddof=1) / len(one.returns) for one in (first, second))
    return bool(first.score - second.score > 2 * variance**0.5)


def find_shared_state(run: Evidence) -> str:
    if not (run.habits and (run.habits.shared or run.habits.is_disturbed)):
        return ""
    return (
        f"Stepping one copy changes {', '.join(run.habits.shared) or 'what happens'} in another, "
        "so the environments of a batch spoil each other's episodes. Look for a mutable default "
        "argument, a class attribute or a global, and make it in __init__ or reset. Until then, "
        "--env-backend workers gives each copy a process."
    )


def find_ignored_seed(run: Evidence) -> str:
    if not run.habits or run.habits.repeats or run.habits.shared:
        return ""
    return (
        "Two copies played differently with the same seed and actions, so checkpoints cannot be "
        "compared on the same episodes. Call super().reset(seed=seed) in reset, and draw every "
        "random number from self.np_random."
    )


def find_ignored_mask(run: Evidence) -> str:
    if not run.agent.illegal:
        return ""
    return (
        f"{run.agent.illegal:,} of the agent's {sum(run.agent.lengths):,} actions were ones that "
        "the task's mask rules out. Train a copy made with recipes/masks.diff."
    )


def find_long_episodes(run: Evidence) -> str:
    share, length = run.reached // run.args.num_envs, np.median(run.agent.lengths)
    if len(run.episodes) >= run.args.num_envs or length <= share:
        return ""
    return (
        f"An episode takes {length:,.0f} steps{' or more' * bool(run.agent.capped)}, and each of "
        f"the {run.args.num_envs} environments got {share:,}, so {len(run.episodes)} ended in "
        "training. Raise --total-timesteps, lower --num-envs, or give the task a time limit."
    )


def find_no_reward(run: Evidence) -> str:
    returns = {*run.episodes[:, 1], *run.agent.returns, *run.chance.returns}
    rewards = run.agent.rewards | run.chance.rewards
    if len(returns) == 1 or rewards == {0} and not run.episodes[:, 1].any():
        return (
            f"Every episode scored {format_number(min(returns))}, in training and here, so no "
            "action ever looked better than another. Pay for progress with a wrapper in make_env, "
            "start from an easier task with --init-from, or try recipes/curiosity.diff."
        )
    has_only_costs = max(rewards | returns) <= 0 and not run.agent.terminations
    if (
        has_only_costs
        and run.idle
        and beats(run.agent, run.chance)
        and not beats(run.agent, run.idle)
    ):
        return (
            "The agent has met only costs, and does no better than standing still. If the task has "
            "a goal, exploration has not found it: try recipes/repeat.diff, which holds each "
            "action for several steps, or pay for progress with a wrapper in make_env."
        )
    return ""


def find_no_gain(run: Evidence) -> str:
    if beats(run.agent, run.chance):
        return ""
    return (
        "The agent's score does not beat a random policy's by more than chance explains. If "
        "nothing else is found, raise --total-timesteps, and see that the observation holds what "
        "a good choice depends on; recipes/lstm.diff adds a memory."
    )


def find_collapse(run: Evidence) -> str:
    if len(run.episodes) < 40:
        return ""
    (step, peak), end = max(run.scores[10:], key=lambda row: row[1]), run.scores[-1, 1]
    gain = peak - run.chance.score
    noise = np.diff(run.episodes[:, 1]).std() / np.sqrt(count_window(run.episodes))
    if peak - end < max(gain / 2, 4 * noise) or gain <= 4 * noise:
        return ""
    return (
        f"The score was {format_number(peak)} at step {step:,.0f}, and fell to "
        f"{format_number(end)}. best.pt or peak.pt may hold the better agent. Try a lower "
        "--learning-rate, or --target-kl 0.02."
    )


def find_no_exploration(run: Evidence) -> str:
    if "entropy" not in run.losses or not len(run.scores) or run.agent.score >= run.goal:
        return ""
    steps, entropy = run.losses["entropy"].T
    # A tenth of the first entropy; for continuous actions, a tenth of the first spread.
    floor = entropy[0] + run.action_size * np.log(0.1) if run.action_size else entropy[0] / 10
    still = steps[(entropy < floor) & (steps <= run.reached / 4)]
    if not len(still) or np.median(entropy[steps >= still[0]]) > floor:
        return ""
    later = run.scores[run.scores[:, 0] >= run.reached / 2, 1]
    if len(later) and later[-1] - later[0] > 0.05 * abs(later[-1] - run.chance.score):
        return ""
    return (
        f"The policy had lost nearly all its randomness by step {still[0]:,.0f}, and the score has "
        "stood still for half the run. Unless that score is the best there is, raise --ent-coef or "
        "lower --learning-rate. If wrong actions are costly, add --no-norm-adv."
    )


def find_large_steps(run: Evidence) -> str:
    kl = run.get_values("approx_kl")
    # A few huge steps can freeze the policy, after which the KL is 0.
    if not len(kl) or (np.median(kl) < LARGE_KL and kl[:10].mean() < 3 * LARGE_KL):
        return ""
    return (
        f"An update's KL has a median of {np.median(kl):.2g} and reaches {kl.max():.2g}, where a "
        "few hundredths is healthy. Lower --learning-rate or --update-epochs, or set --target-kl "
        "0.02."
    )


def find_small_steps(run: Evidence) -> str:
    kl = run.get_values("approx_kl")
    if not len(kl) or kl.max() > 10 * SMALL_KL or np.median(kl) > SMALL_KL:
        return ""
    return (
        f"An update's KL has a median of {np.median(kl):.2g}, where 0.001 to 0.02 is healthy, so "
        "the policy hardly moves. Raise --learning-rate, --update-epochs or --clip-coef."
    )


def find_blind_critic(run: Evidence) -> str:
    explained = run.get_values("explained_variance")
    if len(explained) < 10 or np.median(explained) > 0.1:
        return ""
    # Ten good updates in a row will do: once a task is solved, there may be nothing to explain.
    if np.median(sliding_window_view(explained, 10), 1).max() > 0.5:
        return ""
    return (
        f"Its explained variance has a median of {np.median(explained):.2f}, where 1 is perfect, "
        "so the advantages are mostly noise. Unless the rewards are mostly luck, keep the "
        "normalisation on, and try a larger --vf-coef, a lower --gamma, or recipes/lstm.diff."
    )


def count_window(episodes: np.ndarray) -> int:
    """The episodes in a running mean."""
    return int(np.clip(len(episodes) // 20, 10, 100))


# Causes come before their effects.
FINDINGS: dict[str, Callable[[Evidence], str]] = {
    "Copies of the environment share state": find_shared_state,
    "The environment ignores its seed": find_ignored_seed,
    "The action mask is ignored": find_ignored_mask,
    "Episodes outlast the budget": find_long_episodes,
    "It was never rewarded": find_no_reward,
    "The steps are too large": find_large_steps,
    "The steps are too small": find_small_steps,
    "The policy collapsed": find_collapse,
    "It stopped exploring": find_no_exploration,
    "The critic explains nothing": find_blind_critic,
    "It is no better than random": find_no_gain,
}


def list_findings(run: Evidence) -> dict[str, str]:
    return {title: found for title, find in FINDINGS.items() if (found := find(run))}

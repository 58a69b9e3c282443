"""Search the discrete script's settings with Optuna, which drops a trial that falls behind the others.

python -m examples.optuna_search --env-id Acrobot-v1 --trials 30

Every trial has the same seed. Check the winner on other seeds before you trust it.
"""

import sys
from dataclasses import replace
from statistics import fmean
from typing import Any

import optuna
import torch
import tyro

import ppo_discrete as ppo


def _score(trial: optuna.Trial, fixed: Any) -> float:
    rate = trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True)
    args = replace(fixed, learning_rate=rate, gae_lambda=trial.suggest_float("gae_lambda", 0.8, 1))
    returns: list[float] = []
    for iteration in ppo.learn(args):  # leaving this loop ends the run
        returns += [score for _, score, _ in iteration.episodes]
        if returns:
            trial.report(fmean(returns[-20:]), iteration.global_step)
            if trial.should_prune():
                raise optuna.TrialPruned
    if not returns:
        sys.exit("error: no episode ended, so there is no score: raise --steps")
    return fmean(returns[-20:])


def main(env_id: str = "CartPole-v1", steps: int = 50_000, trials: int = 20, seed: int = 101) -> optuna.Study:
    torch.set_num_threads(1)
    try:
        fixed: Any = ppo.Args(env_id=env_id, total_timesteps=steps, seed=seed)
        ppo.get_spaces(ppo.resolve_args(fixed))  # learn itself checks nothing
        ppo.refuse(["trials"] * (trials < 1), "must be above 0")
    except ppo.RunError as error:
        sys.exit(f"error: {error}")
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=steps // 4)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    study.optimize(lambda trial: _score(trial, fixed), n_trials=trials)
    print(f"Best mean of the last 20 returns: {study.best_value:.1f}, with {study.best_params}")
    return study


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

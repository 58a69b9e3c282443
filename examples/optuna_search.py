"""Search a script's settings with Optuna, which drops a trial that falls behind the others.

python -m examples.optuna_search --env-id Acrobot-v1 --trials 30

Every trial has the same seed. Check the winner on other seeds before you trust it.
"""

import sys
from dataclasses import replace
from statistics import fmean
from typing import Any

import optuna
import tyro

from examples.copies import import_script


def score_trial(trial: optuna.Trial, ppo: Any, fixed: Any) -> float:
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


def main(
    script: str = "ppo_discrete",  # or the path of a copy
    env_id: str | None = None,  # None is the script's own
    steps: int = 50_000,
    trials: int = 20,
    seed: int = 101,
) -> optuna.Study:
    ppo = import_script(script)
    env_id = env_id or ppo.Args.env_id
    if trials < 1:
        sys.exit("error: --trials must be above 0")
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=steps // 4)
    try:
        fixed = ppo.resolve_args(ppo.Args(env_id=env_id, total_timesteps=steps, seed=seed))
        ppo.make_env(fixed).close()  # a wrong id is refused here, and not as a failed trial
    except ppo.RunError as error:
        sys.exit(f"error: {error}")
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner
    )
    study.optimize(lambda trial: score_trial(trial, ppo, fixed), n_trials=trials)
    print(f"Best mean of the last 20 returns: {study.best_value:g}, with {study.best_params}")
    return study


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

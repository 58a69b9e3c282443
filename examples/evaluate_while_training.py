"""Play the deterministic policy in an environment of its own while it trains.

python -m examples.evaluate_while_training --every 10000
"""

import sys
from statistics import fmean

import tyro

from examples.copies import import_script


def main(
    script: str = "ppo_discrete",  # or the path of a copy
    env_id: str | None = None,  # None is the script's own
    steps: int = 100_000,
    every: int = 10_000,
    episodes: int = 10,
) -> dict[int, float]:
    if min(every, episodes) < 1:
        sys.exit("error: --every and --episodes must be above 0")
    ppo, scores = import_script(script), {}
    try:
        task = {"env_id": env_id or ppo.Args.env_id, "total_timesteps": steps}
        args = ppo.resolve_args(ppo.Args(**task, deterministic=True))
        with ppo.Tidy(ppo.make_env(args)) as env:
            for iteration in ppo.learn(args):
                step = iteration.global_step
                if step % every < args.batch_size:
                    games = [ppo.play(env, iteration.agent, args, seed) for seed in range(episodes)]
                    scores[step] = fmean(score for score, *_ in games)
                    print(f"step {step}: mean return {scores[step]:g} over {episodes} episodes")
    except ppo.RunError as error:
        sys.exit(f"error: {error}")
    return scores


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

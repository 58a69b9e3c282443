"""Play the deterministic policy in environments of its own while it trains.

python -m examples.evaluate_while_training --every 10000
"""

import sys
from statistics import fmean
from typing import Any

import torch
import tyro

import ppo_discrete as ppo


def main(
    env_id: str = "CartPole-v1", steps: int = 100_000, every: int = 10_000, episodes: int = 10
) -> dict[int, float]:
    torch.set_num_threads(1)
    try:
        args: Any = ppo.Args(env_id=env_id, total_timesteps=steps)
        ppo.get_spaces(ppo.resolve_args(args))  # learn itself checks nothing
        ppo.refuse([name for name, count in [("every", every), ("episodes", episodes)] if count < 1], "must be above 0")
    except ppo.RunError as error:
        sys.exit(f"error: {error}")
    args.deterministic, scores = True, {}
    for iteration in ppo.learn(args):
        if iteration.global_step % every < args.batch_size:
            with ppo.private_randomness():  # so that playing changes nothing that is learnt
                played = [ppo.play_episode(args, iteration.agent, seed)[0] for seed in range(episodes)]
            scores[iteration.global_step] = fmean(played)
            print(f"step {iteration.global_step}: mean return {fmean(played):.1f} over {episodes} episodes")
    return scores


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

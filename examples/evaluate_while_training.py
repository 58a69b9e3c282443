"""Play the deterministic policy in an environment of its own while it trains.

python -m examples.evaluate_while_training --every 10000
"""

import sys
from statistics import fmean

import gymnasium as gym
import tyro

import ppo_discrete as ppo


def play(env: gym.Env, agent: ppo.Agent, seed: int) -> float:
    obs, _ = env.reset(seed=seed)
    score = 0.0
    for _ in range(10_000):  # not every environment has a time limit
        obs, reward, terminated, truncated, _ = env.step(agent.predict(obs))
        score += float(reward)
        if terminated or truncated:
            break
    return score


def main(
    env_id: str = "CartPole-v1", steps: int = 100_000, every: int = 10_000, episodes: int = 10
) -> dict[int, float]:
    if min(every, episodes) < 1:
        sys.exit("error: --every and --episodes must be above 0")
    scores = {}
    try:
        args = ppo.resolve_args(ppo.Args(env_id=env_id, total_timesteps=steps))
        with ppo.make_env(args) as env:
            for iteration in ppo.learn(args):
                step = iteration.global_step
                if step % every < args.batch_size:
                    scores[step] = fmean(play(env, iteration.agent, seed) for seed in range(episodes))
                    print(f"step {step}: mean return {scores[step]:g} over {episodes} episodes")
    except ppo.RunError as error:
        sys.exit(f"error: {error}")
    return scores


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

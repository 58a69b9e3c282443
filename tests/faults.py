"""The faults of docs/pitfalls.md, as edits to the scripts."""

from typing import NamedTuple

DISCRETE, ATARI, BETA = ["ppo_discrete"], ["ppo_atari"], ["ppo_continuous_beta"]
VECTOR, ALL = DISCRETE + BETA, DISCRETE + ATARI + BETA


class Fault(NamedTuple):
    name: str
    scripts: list[str]
    right: str
    wrong: str
    part: str  # the check that must find it


JOINT = "return Independent(parts, 1, validate_args=False)"
APART = "joint = Independent(parts, 1, validate_args=False); joint"
FAULTS = [
    Fault(
        "M1",
        ALL,
        "np.where(rollout.terminated, 0,",
        "np.where(rollout.terminated | rollout.truncated, 0,",
        "advantages",
    ),
    Fault("M2", VECTOR, '= info["final_obs"][i]', "= next_obs[i]", "rollout"),
    Fault("M2", ATARI, 'info["final_obs"][i][None]', "raw_obs[i][None]", "rollout"),
    Fault("M2", ATARI, "values[1:], last_values]", "values[1:], values[-1]]", "rollout"),
    Fault(
        "M3", ALL, "~(rollout.terminated | rollout.truncated)", "~rollout.terminated", "advantages"
    ),
    Fault("M3", ALL, "goes_on[t] *", "goes_on[t + 1] *", "advantages"),
    Fault("M4", ALL, "AutoresetMode.SAME_STEP", "AutoresetMode.NEXT_STEP", "autoreset"),
    Fault("M5", ALL, "-torch.min(ratio", "-torch.max(ratio", "surrogate"),
    Fault("M5", ALL, "-torch.min(ratio", "torch.min(ratio", "surrogate"),
    Fault("M6", ALL, "errors = (values - old", "errors = (values[:, None] - old", "value-loss"),
    Fault("M6", ALL, "self.critic(features).squeeze(-1)", "self.critic(features)", "shapes"),
    Fault("M7", DISCRETE, "logits=logits,", "logits=logits.softmax(-1),", "certainty"),
    Fault("M7", ATARI, "logits=logits,", "logits=logits.softmax(-1),", "certainty"),
    Fault(
        "M8",
        ALL,
        "args.target_kl:  # [practice]\n                return average(history)",
        "args.target_kl:\n                break",
        "early-stop",
    ),
    Fault("M8", ALL, "(log_ratio.expm1() - log_ratio).mean()", "-log_ratio.mean()", "metrics"),
    Fault(
        "M9",
        BETA,
        JOINT,
        f"{APART}.log_prob = lambda x: parts.log_prob(x).mean(-1); return joint",
        "probabilities",
    ),
    Fault(
        "M9",
        BETA,
        JOINT,
        f"{APART}.entropy = lambda: parts.entropy().mean(-1); return joint",
        "probabilities",
    ),
    Fault(
        "M10",
        BETA,
        JOINT,
        f"{APART}.sample = lambda: parts.sample() + 10 - 10; return joint",
        "bounds",
    ),
    Fault(
        "M10",
        BETA,
        "successors = next_obs.copy()",
        "successors = next_obs.copy(); actions = actions + np.float32(10) - np.float32(10)",
        "rollout",
    ),
    Fault("M11", BETA, "else policy.mean)", "else policy.mode)", "predict"),
    Fault(
        "M12",
        VECTOR,
        "    return agent.to(device).eval(), ",
        "    agent.centre = Mean(); return agent.to(device).eval(), ",
        "saving",
    ),
    Fault(
        "M12",
        VECTOR,
        "        rows = torch.as_tensor(self.normalize(",
        "        self.measure(flat[None, None]); rows = torch.as_tensor(self.normalize(",
        "units",
    ),
    Fault("M13", ALL, "seed=make_seeds(args.seed, step, args.num_envs)", "seed=args.seed", "seeds"),
    Fault("A1", ATARI, ' | {"frameskip": 1}', "", "frames"),
    Fault("A2", ATARI, "self.score += reward", "self.score += float(np.sign(reward))", "scores"),
    Fault(
        "A2",
        ATARI,
        "atari_wrappers.EpisodicLifeEnv(env)",
        "KeepScore(atari_wrappers.EpisodicLifeEnv(env))",
        "scores",
    ),
    Fault(
        "A3",
        ATARI,
        "atari_wrappers.EpisodicLifeEnv(env)",
        "atari_wrappers.EpisodicLifeEnv(env); env.reset = env.env.reset",
        "lives",
    ),
    Fault(
        "A4",
        ATARI,
        "        self.score = 0.0\n",
        '        self.score = vars(self).get("score", 0.0)\n',
        "scores",
    ),
]

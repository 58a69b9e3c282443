"""The faults of docs/pitfalls.md, as edits to the scripts. plant_faults.py applies them."""

from typing import NamedTuple

DISCRETE, ATARI, BETA = ["ppo_discrete"], ["ppo_atari"], ["ppo_continuous_beta"]
VECTOR, ALL = DISCRETE + BETA, DISCRETE + ATARI + BETA


class Fault(NamedTuple):
    name: str
    scripts: list[str]
    right: str
    wrong: str
    guard: str  # the test that must fail


ROWS = "test_each_row_is_one_true_transition"
BETA_SCORES = "test_beta_scores_and_samples_agree_with_torch"
STATISTICS = "test_a_new_process_gives_the_same_action_and_statistics_stay_frozen"
RAW_SCORES = "test_logged_scores_are_raw_and_per_game"
JOINT = "return Independent(parts, 1, validate_args=False)"
APART = "joint = Independent(parts, 1, validate_args=False); joint"
LEAK = "test_a_reward_reaches_only_its_own_episode"
FAULTS = [
    Fault(
        "M1",
        ALL,
        "np.where(rollout.terminated, 0,",
        "np.where(rollout.terminated | rollout.truncated, 0,",
        "test_a_time_limit_is_not_the_end_of_the_world",
    ),
    Fault("M2", VECTOR, 'agent.normalize(info["final_obs"][i])', "next_obs[i]", ROWS),
    Fault("M2", ATARI, 'info["final_obs"][i][None]', "raw_obs[i][None]", ROWS),
    Fault("M2", ATARI, "values[1:], last_values]", "values[1:], values[-1]]", ROWS),
    Fault("M3", ALL, "~(rollout.terminated | rollout.truncated)", "~rollout.terminated", LEAK),
    Fault("M3", ALL, "goes_on[t] *", "goes_on[t + 1] *", LEAK),
    Fault(
        "M4",
        ALL,
        "AutoresetMode.SAME_STEP",
        "AutoresetMode.NEXT_STEP",
        "test_no_step_is_invented_after_an_episode",
    ),
    Fault("M5", ALL, "-torch.min(ratio", "-torch.max(ratio", "test_surrogate_value_and_gradient"),
    Fault("M5", ALL, "-torch.min(ratio", "torch.min(ratio", "test_surrogate_value_and_gradient"),
    Fault(
        "M6",
        ALL,
        "errors = (values - old",
        "errors = (values[:, None] - old",
        "test_value_loss_worked_example",
    ),
    Fault(
        "M6",
        ALL,
        "self.critic(features).squeeze(-1)",
        "self.critic(features)",
        "test_outputs_have_one_number_a_sample",
    ),
    Fault(
        "M7",
        DISCRETE,
        "logits=logits,",
        "logits=logits.softmax(-1),",
        "test_a_bandit_policy_becomes_nearly_certain",
    ),
    Fault(
        "M7",
        ATARI,
        "logits=logits,",
        "logits=logits.softmax(-1),",
        "test_atari_learns_from_pixels_and_becomes_nearly_certain",
    ),
    Fault(
        "M8",
        ALL,
        "args.target_kl:  # [practice]\n                return average(history)",
        "args.target_kl:\n                break",
        "test_no_update_follows_the_one_that_passes_target_kl",
    ),
    Fault(
        "M8",
        ALL,
        "(log_ratio.expm1() - log_ratio).mean()",
        "-log_ratio.mean()",
        "test_kl_estimate_is_never_negative",
    ),
    Fault(
        "M9",
        BETA,
        JOINT,
        f"{APART}.log_prob = lambda x: parts.log_prob(x).mean(-1); return joint",
        BETA_SCORES,
    ),
    Fault(
        "M9",
        BETA,
        JOINT,
        f"{APART}.entropy = lambda: parts.entropy().mean(-1); return joint",
        BETA_SCORES,
    ),
    Fault(
        "M10",
        BETA,
        JOINT,
        f"{APART}.sample = lambda: parts.sample() + 10 - 10; return joint",
        "test_unit_samples_stay_strictly_inside",
    ),
    Fault(
        "M10",
        BETA,
        "successors = next_obs.copy()",
        "successors = next_obs.copy(); actions = actions + np.float32(10) - np.float32(10)",
        "test_the_batch_holds_the_unit_sample",
    ),
    Fault(
        "M11",
        BETA,
        "else policy.mean)",
        "else policy.mode)",
        "test_the_deterministic_beta_action_is_the_mean",
    ),
    Fault(
        "M12",
        VECTOR,
        "    return agent.to(device).eval(), ",
        '    agent.statistics["obs"] = Moments(); return agent.to(device).eval(), ',
        STATISTICS,
    ),
    Fault(
        "M12",
        VECTOR,
        "normalize(np.atleast_2d(flat))",
        "normalize(np.atleast_2d(flat), True)",
        STATISTICS,
    ),
    Fault(
        "M13",
        ALL,
        "seed=make_seeds(args.seed, step, args.num_envs)",
        "seed=args.seed",
        "test_neighbouring_seeds_share_no_environment",
    ),
    Fault(
        "A1",
        ATARI,
        ' | {"frameskip": 1}',
        "",
        "test_a_step_is_four_frames_and_the_protocol_is_printed",
    ),
    Fault("A2", ATARI, "self.score += reward", "self.score += float(np.sign(reward))", RAW_SCORES),
    Fault(
        "A2",
        ATARI,
        "atari_wrappers.EpisodicLifeEnv(env)",
        "KeepScore(atari_wrappers.EpisodicLifeEnv(env))",
        RAW_SCORES,
    ),
    Fault(
        "A3",
        ATARI,
        "atari_wrappers.EpisodicLifeEnv(env)",
        "atari_wrappers.EpisodicLifeEnv(env); env.reset = env.env.reset",
        "test_a_lost_life_ends_only_the_learning_signal",
    ),
    Fault(
        "A4",
        ATARI,
        "        self.score = 0.0\n",
        '        self.score = vars(self).get("score", 0.0)\n',
        "test_a_capped_game_is_logged_once_and_leaks_nothing",
    ),
]

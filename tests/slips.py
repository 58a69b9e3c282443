"""Slips that a student makes in writing PPO. Unlike the faults, they are not in the docs."""

from faults import ALL, ATARI, BETA, DISCRETE, VECTOR, Fault


def list_slips(part, scripts, *edits):
    return [
        Fault(wrong or f"no {right.strip()}", scripts, right, wrong, part) for right, wrong in edits
    ]


CLIP = 'metrics["grad_norm"] = nn.utils.clip_grad_norm_(parameters, args.max_grad_norm)'
SURROGATE = "torch.min(ratio * advantages, clipped_ratio * advantages).mean()"
SLIPS = [
    *list_slips(
        "advantages",
        ALL,
        ("rollout.rewards + gamma * np.where", "rollout.rewards + np.where"),
        ("np.where(rollout.terminated, 0, next_values)", "next_values"),
        ("gamma * gae_lambda * goes_on", "gae_lambda * goes_on"),
        ("goes_on[t] * advantages[t + 1]", "goes_on[t] * deltas[t + 1]"),
        ("reversed(range(len(deltas) - 1))", "range(len(deltas) - 1)"),
        ("range(len(deltas) - 1)", "range(1, len(deltas) - 1)"),
    ),
    *list_slips(
        "shapes",
        ALL,
        ("self.critic(features).squeeze(-1)", "self.critic(features).squeeze(-1).detach()"),
    ),
    *list_slips(
        "shapes",
        VECTOR,
        ("features = self.trunk(obs)", "features = nn.functional.dropout(self.trunk(obs))"),
    ),
    *list_slips("certainty", DISCRETE, ("logits=logits,", "logits=logits.sigmoid(),")),
    *list_slips("bounds", BETA, ("(space.high - low)", "space.high"), ("power + 1", "power - 1")),
    *list_slips("predict", ALL, ("policy.sample() if rng else", "policy.sample() if not rng else")),
    *list_slips(
        "surrogate",
        ALL,
        (
            "policy.log_prob(old.actions) - old.log_probs",
            "old.log_probs - policy.log_prob(old.actions)",
        ),
        ("ratio = log_ratio.exp()", "ratio = 1 + log_ratio"),
        ("ratio = log_ratio.exp()", "ratio = log_ratio.exp().detach()"),
        ("1 - args.clip_coef, 1 + args.clip_coef", "0.8, 1.2"),
        ("1 - args.clip_coef, 1 + args.clip_coef", "0, 1 + args.clip_coef"),
        (SURROGATE, "(clipped_ratio * advantages).mean()"),
        (SURROGATE, "(torch.min(ratio, clipped_ratio) * advantages).mean()"),
        (SURROGATE, SURROGATE.replace("mean", "sum")),
        (SURROGATE, "torch.min((ratio * advantages).mean(), (clipped_ratio * advantages).mean())"),
        ("advantages = old.advantages", "advantages = old.returns"),
    ),
    *list_slips(
        "standardising",
        ALL,
        ("(advantages - advantages.mean()) /", "advantages - advantages.mean() /"),
        ("advantages.std() + 1e-8", "advantages.var() + 1e-8"),
        ("advantages.std() + 1e-8", "advantages.std()"),
    ),
    *list_slips(
        "value-loss",
        ALL,
        ("errors = (values - old.returns)", "errors = (values - old.values)"),
        ("errors = (values - old.returns)", "errors = (values.detach() - old.returns)"),
        ("args.vf_coef * value_loss", "value_loss"),
        ("+ args.vf_coef", "- args.vf_coef"),
        ("torch.max(errors,", "torch.min(errors,"),
        ("clamp(old.values - args.clip_coef,", "clamp(old.values,"),
    ),
    *list_slips(
        "entropy",
        ALL,
        ("loss - args.ent_coef", "loss + args.ent_coef"),
        ("args.ent_coef * entropy", "args.ent_coef * entropy.detach()"),
    ),
    *list_slips(
        "epochs",
        ALL,
        ("torch.randperm(", "torch.arange("),
        (
            "torch.randperm(len(batch.returns))",
            "torch.randint(len(batch.returns), batch.returns.shape)",
        ),
        ("range(args.update_epochs)", "range(1)"),
        ("tensor_split(args.num_minibatches)", "split(args.num_minibatches)"),
        ("compute_loss(agent, minibatch,", "compute_loss(agent, batch,"),
        ("            optimizer.step()\n", ""),
    ),
    *list_slips(
        "gradients",
        ALL,
        ("            optimizer.zero_grad()\n", ""),
        ("loss.backward()", "loss.backward(); optimizer.zero_grad()"),
        ("loss.backward()", "(-loss).backward()"),
        (f"loss.backward()\n            {CLIP}", f"{CLIP}; loss.backward()"),
        (
            "compute_loss(agent, minibatch,",
            "compute_loss(agent, minibatch._replace(actions=batch.actions[: len(rows)]),",
        ),
    ),
    *list_slips("early-stop", ALL, ("> args.target_kl", "< args.target_kl")),
    *list_slips(
        "rollout",
        ALL,
        ("args.gamma, args.gae_lambda)", "args.gae_lambda, args.gamma)"),
        ("returns = advantages + ", "returns = advantages - "),
        ("step + args.batch_size <= args.total_timesteps", "step <= args.total_timesteps"),
        ("rollout, obs, episodes, infos = collect", "rollout, _, episodes, infos = collect"),
    ),
    *list_slips(
        "rollout",
        VECTOR,
        ("        obs = next_obs\n", ""),
        ("obs = next_obs\n", "obs = successors\n"),
        ("successors = next_obs.copy()", "successors = next_obs"),
        ("rows.append((obs,", "rows.append((next_obs,"),
        ("successors, terminated, truncated))", "successors, truncated, terminated))"),
        ("successors, terminated, truncated))", "successors, terminated | truncated, truncated))"),
        ("normalize(rollout.next_obs)", "normalize(rollout.obs)"),
        ("envs.step(agent.to_env(actions))", "envs.step(agent.to_env(policy.sample().numpy()))"),
        ("advantages = agent.to_rows(estimates)", "advantages = agent.to_rows(estimates.T)"),
        ("policy.log_prob(actions), values", "policy.log_prob(actions).exp(), values"),
    ),
    *list_slips("rollout", DISCRETE, ('getattr(space, "start", 0) + ', "")),
    *list_slips(
        "rollout", ATARI, ("policy.log_prob(actions[t])", "policy.log_prob(policy.sample()) + 1e-3")
    ),
    *list_slips(
        "sampling", VECTOR, ("actions = policy.sample().cpu()", "actions = policy.mode.cpu()")
    ),
    *list_slips("sampling", ATARI, ("= obs, policy.sample()", "= obs, policy.mode")),
    *list_slips(
        "units",
        VECTOR,
        ("agent.normalize(rollout.next_obs)", "np.float32(rollout.next_obs)"),
        ("agent.normalize(rollout.obs)", "np.float32(rollout.obs)"),
        ("agent.normalize(obs), device", "np.float32(obs), device"),
        ("agent.measure(rollout.obs)", "pass"),
        ("abs(rows - self.centre.value)", "abs(rows)"),
        ("np.exp(self.log_spread.value)", "np.exp(2 * self.log_spread.value)"),
        ("rollout.rewards[:] = agent.scale_rewards", "agent.scale_rewards"),
        ("self.normalize(np.atleast_2d(flat))", "np.atleast_2d(flat).astype(np.float32)"),
    ),
    *list_slips(
        "seeds",
        ALL,
        ("seed=make_seeds(args.seed, step, args.num_envs)", "seed=[args.seed] * args.num_envs"),
    ),
    *list_slips(
        "optimizer",
        ALL,
        (
            "make_optimizer(agent, args)\n",
            "torch.optim.Adam(agent.actor.parameters(), args.learning_rate)\n",
        ),
        ('group["initial_lr"] * (1', 'group["lr"] * (1'),
        ("(1 - step / last_step)", "(step / last_step)"),
        ("(1 - step / last_step)", "(1 - step // last_step)"),
    ),
    *list_slips("learning", VECTOR, ("fused=True", "fused=True, maximize=True")),
    *list_slips("lives", ATARI, ("    env = atari_wrappers.ClipRewardEnv(env)", "")),
]

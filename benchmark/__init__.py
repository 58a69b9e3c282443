"""Measures the scripts: learning curves, comparisons of variants, and speed beside Stable-Baselines3."""

"""Variants of the algorithm, as diffs to a copy of a script, and tasks to try them on."""

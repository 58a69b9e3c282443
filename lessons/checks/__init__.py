"""The checks. Each takes a Copy, and raises Broken to say what it expected."""

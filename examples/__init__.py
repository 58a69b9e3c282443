"""Short programs that do something with a run or an agent."""

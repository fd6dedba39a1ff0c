"""The agent's own HTTP routes. Servers pass the same routes on to it."""

"""The FUNCTIONS family: dimensions, steps, state, and the ports of graph bodies."""

"""The EXAMPLES family: what an example binds, and whether its values suit their receivers."""

"""Find the release, the optimization and the node by which a model's outputs changed."""

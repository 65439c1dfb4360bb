"""Where the elements of a model's outputs come from: its weights, or a ban that it states."""

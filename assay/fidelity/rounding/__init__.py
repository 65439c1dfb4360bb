"""Hold each weight and each layer of a variant to the error that its own precision predicts."""

"""Execute: run each check in the sandbox, and add what it finds to the outcome of the model."""

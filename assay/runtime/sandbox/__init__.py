"""A child process for the work that a bad model can crash."""

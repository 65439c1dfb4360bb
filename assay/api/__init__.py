"""The public functions that run no flow. Each file is named for its command."""

"""What a model costs in time and memory, and whether that has grown."""

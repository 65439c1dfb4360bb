"""Data sets: files whose rows are read a few at a time."""

"""Shapes as expressions over the symbols in a graph's inputs, and what its nodes demand of them."""

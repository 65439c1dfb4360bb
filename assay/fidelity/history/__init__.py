"""Accepted results, and the regressions from them."""

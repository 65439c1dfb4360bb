"""Carry over the results that nothing has touched."""

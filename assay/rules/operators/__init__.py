"""OPERATORS: every node applies a registered operator, in the way that its definition allows."""

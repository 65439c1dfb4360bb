"""A model as the checks see it, whatever its format."""

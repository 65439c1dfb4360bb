"""A folder as a back end."""

"""Read a stored run back, and judge it again."""

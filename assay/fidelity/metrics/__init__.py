"""Numbers for how far one value is from another."""

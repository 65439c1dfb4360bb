"""Restore as little of a variant to its baseline's precision as makes it meet a goal."""

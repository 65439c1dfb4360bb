"""The stages of an upload."""

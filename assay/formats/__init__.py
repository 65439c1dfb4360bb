"""Model and tensor files, in and out."""

"""Find the node at which two models part. `search.locate` is the way in."""

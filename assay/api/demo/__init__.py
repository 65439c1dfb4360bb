"""`assay demo`: five nights of a small fleet."""

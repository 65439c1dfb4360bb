"""How far outputs are from their references, and whether that is too far."""

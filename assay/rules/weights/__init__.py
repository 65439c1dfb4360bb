"""The WEIGHTS family: ports, slots, and the bindings and ties between them."""

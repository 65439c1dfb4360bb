"""EXTENSIONS: the definitions of extensions, and their uses."""

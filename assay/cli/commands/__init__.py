"""One file a command: `add_arguments` declares its flags, and `run` returns whether it found something bad.

A command is imported to print its help too, so it imports what is slow only inside `run`.
"""

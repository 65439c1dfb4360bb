"""Each check names its two sides and its policy. They all run in the sandbox."""

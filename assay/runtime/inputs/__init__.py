"""The inputs that a model runs on: samples, generated values, or made-up ones."""

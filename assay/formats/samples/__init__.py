"""The files beside a model that give it inputs, and references for its outputs."""

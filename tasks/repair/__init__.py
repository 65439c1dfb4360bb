"""The work behind `assay repair`. It decides here, and runs the models in the sandbox."""

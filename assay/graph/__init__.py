"""Analysis and edits of ONNX graphs, on the classes of onnx-ir.

The names in `__init__.pyi` are public, and `docs/reference/graph.md` describes them.
Their modules are private.
"""

import lazy_loader as _lazy_loader

# Each name is imported on first use, so that importing one private module does not load the others.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

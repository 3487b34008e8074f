"""Tells why a vision-language-action policy failed: grounding or control."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `--help` and small programs start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

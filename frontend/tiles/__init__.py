"""`fp.tile`: turns each use of a tile into ops of the `tile` dialect.

Importing this package registers all the handlers.
"""

from . import elementwise, memory, methods

__all__ = ["elementwise", "memory", "methods"]

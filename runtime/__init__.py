"""Kernels, arrays and devices: loads what the compiler made, launches it, and reports back.

`device.py` has the abstract interfaces, `cpu/` and `cuda/` implement them, and `backends.py`
chooses between the two. `launch/` and `arrays/` are written against the interfaces alone.
"""

from ..core.types.arrays import register_array_adapter
from .interop.foreign_arrays import describe_foreign

register_array_adapter(describe_foreign)

"""The values that expressions evaluate to during capture.

A value is one of three kinds:

- A compile-time value, such as a `Constant` or a `Function`, is fully known and has no IR.
- A run-time value, a `Scalar`, an `ArrayValue` or a `TileValue`, is an SSA value with a type.
- A `Group`, such as a tuple, a struct or a closure, holds other values of any kind.

Groups exist only in the front end. The IR sees only their run-time members, the *leaves*, one by
one, so no host object can reach the device.

A *template* is a value that serves as a type: its structure, constants and leaf types count, and
its SSA values are ignored. `with_leaves` makes a real value from one.

Each class of value brings its own operators, which it registers with `registry.special`.
"""

from .groups import (
    Cell,
    Closure,
    Dict,
    EnumMember,
    ExceptionValue,
    GeneratorCall,
    Group,
    LazyIterator,
    List,
    Partial,
    Range,
    Record,
    Set,
    Slice,
    SmallArray,
    Struct,
    Super,
    Text,
    Tuple,
    Union,
)
from .queries import (
    NotKnownError,
    copied,
    from_python,
    is_array,
    is_none,
    known_int,
    leaves,
    members_of,
    mutables,
    number_type,
    to_python,
    tuple_items,
    with_leaves,
    with_origins,
)
from .single import (
    INVALID,
    NONE,
    UNBOUND,
    ArrayValue,
    Binding,
    Constant,
    Deferred,
    Formula,
    Function,
    Intrinsic,
    LazyArray,
    Opaque,
    Scalar,
    TileValue,
    Unusable,
    Value,
)

__all__ = [
    "INVALID",
    "NONE",
    "UNBOUND",
    "ArrayValue",
    "Binding",
    "Cell",
    "Closure",
    "Constant",
    "Deferred",
    "Dict",
    "EnumMember",
    "ExceptionValue",
    "Formula",
    "Function",
    "GeneratorCall",
    "Group",
    "Intrinsic",
    "LazyArray",
    "LazyIterator",
    "List",
    "NotKnownError",
    "Opaque",
    "Partial",
    "Range",
    "Record",
    "Scalar",
    "Set",
    "Slice",
    "SmallArray",
    "Struct",
    "Super",
    "Text",
    "TileValue",
    "Tuple",
    "Union",
    "Unusable",
    "Value",
    "copied",
    "from_python",
    "is_array",
    "is_none",
    "known_int",
    "leaves",
    "members_of",
    "mutables",
    "number_type",
    "to_python",
    "tuple_items",
    "with_leaves",
    "with_origins",
]

"""Values that are not numbers: arrays, structs, strings, iterables and host objects."""

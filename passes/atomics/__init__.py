"""Which atomics are valid, and the rewrite patterns that leave only those a target has."""

"""The validity rules for atomics, and the patterns that rewrite them to native ones."""

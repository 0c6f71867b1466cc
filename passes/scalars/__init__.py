"""Optimisations of arithmetic: folding, fusing, narrowing, and cheaper division."""

"""Types, targets, diagnostics and settings: plain data that every other layer may import."""

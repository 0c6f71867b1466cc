"""What every other layer may import: types, targets, diagnostics, settings and host tracking."""

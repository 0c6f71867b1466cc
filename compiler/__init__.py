"""An immutable job in, an artifact out. Only `driver` imports xDSL, and only when it is needed."""

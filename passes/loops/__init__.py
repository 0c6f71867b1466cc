"""Loop optimisations that let one thread have several loads in flight at once."""

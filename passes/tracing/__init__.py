"""The parts of `trace-accesses`, and the pass that prepares for it."""

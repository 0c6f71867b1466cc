"""The disk cache. It imports no xDSL, and its correctness rests on no lock and no time."""

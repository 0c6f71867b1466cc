"""The disk cache. It imports no xDSL, and is correct without locks or synchronised clocks."""

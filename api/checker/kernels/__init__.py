"""The analysis of a log. It is written in the kernel language, and so runs as native code."""

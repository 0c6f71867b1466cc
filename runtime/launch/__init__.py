"""Kernels on the host: matching arguments to compiled code, and launching it.

`k[grid, block](...)` starts in `launchable.py`, and `launcher.py` takes the steps of the launch.
`dispatcher.py` finds the code for its arguments, or has `definition.py` compile some.
"""

"""The race checker.

`schedule` runs a traced kernel on one thread of the host, in an order that a seed chooses. Its log
goes to `analysis`, whose work is done by `kernels`. `deadlocks` tells waiting from progress.
`explanation` words what they find.
"""

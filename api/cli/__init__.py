"""The `fencepost` command.

Each subcommand is a module with `add_arguments(parser)` and `run(options)`, and the first line of
its docstring is its help text. `main` dispatches to them. They share `loading`, which reads their
inputs, and `output`, which prints stages and machine code.
"""

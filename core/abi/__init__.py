"""The contracts between compiled code and the host: argument layout, status words and logs."""

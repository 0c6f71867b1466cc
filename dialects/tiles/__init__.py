"""The `tile` dialect, and the ops of single threads that only its expansion uses."""

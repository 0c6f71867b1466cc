"""`fp.Array`, and the functions that make and copy one."""

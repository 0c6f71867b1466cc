"""Printing, parsing and verification of the IR."""

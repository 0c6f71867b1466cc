"""Exchanges arrays and streams with other libraries."""

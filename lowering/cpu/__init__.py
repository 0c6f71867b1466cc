"""The back end for the host's processor."""

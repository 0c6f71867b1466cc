"""The passes that instrument a kernel for the race checker."""

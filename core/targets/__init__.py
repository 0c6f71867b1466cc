"""What each target can do, as data, and where its tools are installed."""

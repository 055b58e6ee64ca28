"""What to withhold, and how. Synchronous, with no I/O."""

"""Settings and named models."""

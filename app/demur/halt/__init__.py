"""HALT: data that keeps to what a model can do, and the adapter that is trained on it."""

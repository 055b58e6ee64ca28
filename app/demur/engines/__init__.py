"""What runs the model: a server over HTTP, or transformers in this process."""

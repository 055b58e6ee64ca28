"""The engine over HTTP: vLLM's chat API."""

"""The engine over HTTP: vLLM, or any other server with OpenAI's API."""

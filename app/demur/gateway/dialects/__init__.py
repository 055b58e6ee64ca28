"""OpenAI's three APIs, each a translation to the guard's request and from its events."""

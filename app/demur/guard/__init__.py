"""One reply: the engine's stream in, released text and a report out."""

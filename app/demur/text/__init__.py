"""Tokens aligned to text, Markdown regions, fragments and spans. Synchronous, with no I/O."""

"""Demur makes a language model withhold what it would get wrong."""

"""Errors and prompt loading."""

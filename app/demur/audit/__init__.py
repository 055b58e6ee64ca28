"""The record of served replies: storing it, reading it, and drawing claims from it to label."""

"""The data that users bring, and the judges that say which claims are right."""

"""`/v1/responses`, with no state: each request brings its whole conversation."""

"""What Demur costs in time and memory, beside its peers. docs/speed.md has the method."""

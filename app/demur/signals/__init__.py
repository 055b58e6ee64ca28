"""Sources of evidence on a span, one file each."""

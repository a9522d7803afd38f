"""Models of other libraries, each behind an optional extra, extended to joint sample paths."""

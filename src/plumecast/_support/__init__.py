"""Atomic writes, the versioned archive format, progress bars and optional imports."""

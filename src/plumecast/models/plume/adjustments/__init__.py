"""Effects that are removed from a panel before the networks read it, and restored afterwards."""

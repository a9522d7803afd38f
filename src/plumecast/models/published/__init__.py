"""One module or package per published model."""

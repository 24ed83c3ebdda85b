"""One small file for each source: how to recognise it, and what its tables mean."""

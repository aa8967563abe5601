"""Generic helpers: paths, file and table reading, token batching and hardware."""

"""One reader for each format and standard data set."""

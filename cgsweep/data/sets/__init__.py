"""One file a named data set. The file's name, with - for _, is the data set's name."""

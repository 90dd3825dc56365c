"""Each named data set has one file. The file's name, with - for _, is the data set's name."""

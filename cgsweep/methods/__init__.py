"""One file a method. The file's name, with - for _, is the method's name."""

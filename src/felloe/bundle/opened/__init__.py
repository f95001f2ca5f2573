"""Finding what a library opens at run time, by the evidence in its strings."""

"""What a library opens at run time: by the evidence in its strings, and by what a profile adds."""

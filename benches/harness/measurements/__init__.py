"""One module for each value of `--measure`."""

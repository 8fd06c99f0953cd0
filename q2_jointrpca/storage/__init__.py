"""The stored format of every result: a versioned directory of files in open formats."""

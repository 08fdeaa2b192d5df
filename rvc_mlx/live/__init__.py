"""A stream between two sound devices, or between two files."""

"""Other tools' files and names, as plain arrays."""

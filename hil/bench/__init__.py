"""The bench: built from its file, and the only way to its devices."""

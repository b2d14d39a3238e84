"""Loads users' own policies and drivers, and hashes the code that runs."""

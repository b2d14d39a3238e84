"""A run's folder: written as it happens, and the authority afterwards."""

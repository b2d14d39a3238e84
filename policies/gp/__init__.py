"""The Gaussian-process core, and the policies that are built on it."""

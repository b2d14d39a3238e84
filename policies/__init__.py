"""Spaces, kernels and bandit policies."""

"""Policies whose rewards are linear in a fixed number of features, so that a step costs the same all run."""

"""The Gaussian-process core, and the policies that are built on it.

A site is a distinct arm with readings, and a slot is its row in the tables. A lattice is a `DiscreteTorus`.
"""

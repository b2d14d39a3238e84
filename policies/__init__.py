"""Spaces, kernels and bandit policies."""

from hil.policies.base import Policy, PolicyError
from hil.policies.registry import describe_policies, make_policy
from hil.policies.spaces import (
    Arm,
    Codebook,
    DiscreteTorus,
    FiniteSpace,
    Product,
    Rotations,
    Space,
    Sphere,
    Torus,
)

__all__ = [
    "Arm",
    "Codebook",
    "DiscreteTorus",
    "FiniteSpace",
    "Policy",
    "PolicyError",
    "Product",
    "Rotations",
    "Space",
    "Sphere",
    "Torus",
    "describe_policies",
    "make_policy",
]

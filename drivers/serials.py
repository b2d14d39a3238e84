"""Compares the serial numbers that tell physical units apart."""


def same_unit(one: str, other: str) -> bool:
    """A unit of several parts joins their serials with `+`. Only the parts that both name are compared."""
    pairs = zip(one.split("+"), other.split("+"), strict=False)
    return all(first == second for first, second in pairs if first and second)

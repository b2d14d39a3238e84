"""Hardware-in-the-loop testbed controller."""

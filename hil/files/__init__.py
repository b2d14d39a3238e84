"""Reads what users type: experiments, benches, and the code that they name."""

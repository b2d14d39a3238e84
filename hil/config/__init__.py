"""Reads and checks the files that users type: experiments and benches."""

"""Plays one trial on one bench: the schedule of TTIs, the loop, and the recording of each step."""

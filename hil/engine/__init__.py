"""One trial on one bench: the devices, the clock, the schedule and the loop."""

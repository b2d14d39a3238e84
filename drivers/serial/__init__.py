"""Devices on a serial port or TCP: reflecting surfaces and the orientation stage."""

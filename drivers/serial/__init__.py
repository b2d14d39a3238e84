"""Devices on a serial port: reflecting surfaces and the orientation stage."""

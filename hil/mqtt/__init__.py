"""MQTT: the run's record, carried to a broker. Disk is the authority, and the loop never waits for this."""

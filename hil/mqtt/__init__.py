"""Publishes a run over MQTT, and receives commands and UE reports. The loop never waits for a broker."""

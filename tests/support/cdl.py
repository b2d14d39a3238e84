from hil.sims.sionna_cdl import CdlSettings


def cdl_settings(**changes):
    link = {"frequency_hz": 28e9, "bandwidth_hz": 100e6, "delay_spread_ns": 30, "snr_db": 10, "speed_kmh": 0}
    trace = {"model": "A", "drops": 1, "rows": 1, "row_ms": 1, "columns": 16, "beams": 121, "seed": 1}
    return CdlSettings(**link | trace | changes)

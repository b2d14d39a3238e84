# Steering on the sphere: an 8 x 8 panel with 512 beams, and a still UE
name: sphere
tti_ms: 1
world:
  frequency_hz: 28.0e+9
  snr_db: 10
  azimuth_deg: [-50, 50]
  elevation_deg: [-25, 25]
  k_factor_db: 9
  gain_error_db: 0.5
  phase_error_deg: 8
devices:
  array:
    driver: sim-array
    rows: 8
    columns: 8
    beams: 32
    azimuth_deg: [-60, 60]
    elevation_beams: 16
    elevation_deg: [-30, 30]
    reading_noise_db: 0.5
control: {array: steering}
measure: array

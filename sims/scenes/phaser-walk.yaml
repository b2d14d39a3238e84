# A walker, now and then blocked, before an 8-element line array like the ADALM-Phaser
name: phaser-walk
tti_ms: 20
world:
  frequency_hz: 10.25e+9
  snr_db: 20
  azimuth_deg: [-45, 45]
  sector_deg: [-50, 50]
  distance_m: 10
  speed_kmh: 4
  k_factor_db: 13
  blockage_every_s: 10
  blockage_s: 0.7
  blockage_db: 15
  gain_error_db: 0.5
  phase_error_deg: 8
devices:
  array:
    driver: sim-array
    rows: 1
    columns: 8
    pitch_mm: 14
    phase_bits: 7
    beams: 61
    azimuth_deg: [-60, 60]
    reading_noise_db: 0.5
control: {array: steering}
measure: array

# A 16 x 16 surface of 1-bit cells with unequal states at 5.5 GHz, like the Open Source RIS
name: ris-1bit
tti_ms: 10
world:
  frequency_hz: 5.5e+9
  snr_db: 20
  speed_kmh: 0
  azimuth_deg: [-45, 45]
  elevation_deg: [-15, 15]
  distance_m: 5
  k_factor_db: 6
  direct_path_db: -3
  gain_error_db: 0.5
  phase_error_deg: 8
devices:
  surface:
    driver: sim-surface
    rows: 16
    columns: 16
    pitch_mm: [20, 13]
    levels: 2
    states:  # OFF and ON, as published for that board
      - {gain_db: -4.9, phase_deg: -155}
      - {gain_db: -1.9, phase_deg: 12}
  receiver:
    driver: sim-receiver
    reading_noise_db: 0.5
control: {surface: cells}
measure: receiver

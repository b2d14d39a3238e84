# A surface of 100 cells with 8 levels at 28 GHz, beside a direct path; set speed_kmh to move the UE
name: ris
tti_ms: 1
world:
  frequency_hz: 28.0e+9
  snr_db: 20
  speed_kmh: 0
  azimuth_deg: [-45, 45]
  elevation_deg: [-15, 15]
  k_factor_db: 3
  direct_path_db: -3
  gain_error_db: 0.5
  phase_error_deg: 8
devices:
  surface:
    driver: sim-surface
    rows: 10
    columns: 10
    levels: 8
  receiver:
    driver: sim-receiver
    reading_noise_db: 0.5
control: {surface: cells}
measure: receiver

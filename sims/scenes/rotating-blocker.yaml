# A blade cuts the line of sight for 3 TTIs in every 8, before an 8-element line array with 8 beams
name: rotating-blocker
tti_ms: 10
world:
  frequency_hz: 10.25e+9
  snr_db: 20
  azimuth_deg: [-45, 45]
  k_factor_db: 6
  blocker_period_s: 0.08
  blocker_duty: 0.375
  blockage_db: 25
  gain_error_db: 0.5
  phase_error_deg: 8
devices:
  array:
    driver: sim-array
    rows: 1
    columns: 8
    pitch_mm: 14
    beams: 8
    azimuth_deg: [-49, 49]
    reading_noise_db: 0.5
control: {array: steering}
measure: array

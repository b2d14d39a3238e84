# Phase combining on the torus: 4 elements at 8 phases (512 arms), on a frequency-selective 100 MHz channel
name: torus
tti_ms: 1
world:
  frequency_hz: 28.0e+9
  snr_db: 20
  bandwidth_hz: 100.0e+6
  subcarriers: 32
  delay_spread_ns: 50
  azimuth_deg: [-50, 50]
  k_factor_db: 3
  gain_error_db: 0.5
  phase_error_deg: 8
devices:
  array:
    driver: sim-array
    rows: 1
    columns: 4
    groups: 4
    levels: 8
    reading_noise_db: 0.5
control: {array: phases}
measure: array

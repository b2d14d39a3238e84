# Panel orientation on SO(3): a 4 x 4 panel on a stage with 1,024 poses, and a still UE held at a slant
name: so3
tti_ms: 1
world:
  frequency_hz: 28.0e+9
  snr_db: 15
  azimuth_deg: [-60, 60]
  elevation_deg: [-30, 30]
  slant_deg: [-60, 60]
  k_factor_db: 9
  gain_error_db: 0.5
  phase_error_deg: 8
devices:
  stage:
    driver: sim-stage
    yaw: {travel_deg: [-75, 75], steps: 16}
    pitch: {travel_deg: [-35, 35], steps: 8}
    roll: {travel_deg: [-70, 70], steps: 8}
  array:
    driver: sim-array
    rows: 4
    columns: 4
    reading_noise_db: 0.5
control: {stage: orientation}
measure: array

# Measured sweeps: a row for each moment and a column for each arm
name: drive
devices:
  trace: {driver: replay, file: power.npy, unit: linear, azimuth_deg: [-45, 45], ttis_per_row: 10}
control: {trace: steering}   # or codebook
measure: trace

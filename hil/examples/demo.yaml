bench: sim:phaser-walk
policies:
  - auto
  - {name: gp-ucb, window: 25}
  - sweep
  - ucb1
ttis: 2000
trials: 6
seed: 1

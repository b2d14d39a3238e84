# What to do. To go from the simulator to the lab, change the bench alone.
bench: bench.yaml
policies:
  - auto                        # has nothing to tune
  - {name: gp-ucb, window: 25}  # forgets, and so can follow a channel that moves
  - {name: my_policy.py, explore: 0.1}
ttis: 1000    # for each policy in each trial
trials: 6     # the trial is the sample: too few, and no winner is named
seed: 1
# tti_ms: 20                   # left out: the bench's own pace
# mqtt: mqtt://127.0.0.1:1883  # left out: an embedded broker on loopback; false: none

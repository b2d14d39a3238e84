# What to do in the field. Set the broker up first: see mosquitto.conf.
bench: bench.yaml
policies:
  - auto
  - {name: gp-ucb, window: 50}   # forgets, and so can follow a UE that moves
  - random
ttis: 300        # for each policy in each trial
trials: 6        # the trial is the sample: too few, and no winner is named
commands: true   # lets 'hil watch' pause, resume, stop and mark
mqtt:
  url: mqtts://controller@127.0.0.1:8883   # its password goes in HIL_MQTT_PASSWORD
  ca_file: broker.pem

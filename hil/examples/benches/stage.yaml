# A Pluto's antenna on a three-axis GRBL stage
name: lab
devices:
  stage:
    driver: grbl
    port: /dev/ttyACM0
    # home_deg is the angle at which homing ends. Measure it, and the travel, on your own stage.
    yaw: {travel_deg: [-60, 60], steps: 9, home_deg: 64}
    pitch: {travel_deg: [-30, 30], steps: 5, home_deg: 34}
    roll: {travel_deg: [0, 90], steps: 3, home_deg: 94}
  receiver: {driver: pluto, uri: "ip:192.168.2.1", frequency_hz: 2.45e9}
control: {stage: orientation}
measure: receiver

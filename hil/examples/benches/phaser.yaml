# An ADALM-Phaser that steers towards an X-band source, and measures it
name: lab
devices:
  array: {driver: phaser, uri: "ip:phaser.local", sdr_uri: "ip:phaser.local:50901", frequency_hz: 10.25e9}
control: {array: steering}   # or phases
measure: array

# A moving X-band transmitter, measured at a Phaser, that reports its position
name: yard
devices:
  array: {driver: phaser, uri: "ip:phaser.local", sdr_uri: "ip:phaser.local:50901", frequency_hz: 10.25e9}
  van: {driver: ue, id: ue1}   # origin: [lat, lon] of the array; left out, the first fix
control: {array: steering}
measure: array

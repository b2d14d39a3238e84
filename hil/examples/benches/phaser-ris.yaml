# An ADALM-Phaser that receives by way of a lab's own X-band surface; an arm is a beam and a pattern
name: lab
devices:
  array: {driver: phaser, uri: "ip:phaser.local", sdr_uri: "ip:phaser.local:50901", frequency_hz: 10.25e9}
  surface:
    driver: serial-ris
    port: /dev/ttyUSB0
    frequency_hz: 10.25e9
    rows: 8
    columns: 8
    pitch_mm: 14.6
    bits: 2
    group: columns
    command: "SET {cells}"
    ack: OK
    read_back: {query: GET, reply: "IS {cells}"}
control: {array: steering, surface: cells}
measure: array

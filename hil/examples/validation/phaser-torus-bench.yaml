# An ADALM-Phaser as four pairs of elements with 8 phases each: 512 arms on a 3-torus
name: phaser-torus
devices:
  array:
    driver: phaser
    uri: "ip:phaser.local"
    sdr_uri: "ip:phaser.local:50901"
    frequency_hz: 10.25e9
    groups: 4
    levels: 8
control: {array: phases}
measure: array

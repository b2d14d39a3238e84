# An Open Source RIS between a 5.5 GHz source and a Pluto
name: lab
devices:
  surface: {driver: open-source-ris, port: /dev/ttyUSB0, frequency_hz: 5.5e9, group: columns}
  receiver: {driver: pluto, uri: "ip:192.168.2.1", frequency_hz: 5.5e9}
control: {surface: cells}   # or steering, with no group
measure: receiver

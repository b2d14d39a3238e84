# A UE that reports RSRP by way of an Open Source RIS; comes with a broker's configuration
name: yard
devices:
  surface: {driver: open-source-ris, port: /dev/ttyUSB0, frequency_hz: 5.5e9, group: columns}
  phone:
    driver: ue
    id: ue1            # as given to 'hil ue'; several: [ue1, ue2]
    clock: estimated   # or shared, if GPS or NTP keeps both clocks
control: {surface: cells}   # or steering, with no group
measure: phone

"""`hil ue`: runs beside a UE, and publishes what it measures."""

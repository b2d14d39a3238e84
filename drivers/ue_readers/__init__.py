"""Where `hil ue` gets its measurements and its position."""

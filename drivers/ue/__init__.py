"""UEs that report what they receive: late, out of order, and on clocks of their own."""

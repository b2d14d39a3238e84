"""`auto`: a few physical models of the channel, of which the best predictor chooses."""

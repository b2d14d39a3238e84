"""`hil watch`: a page that shows a run, from a broker or from its folder."""

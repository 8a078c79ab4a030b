"""Networks that predict smooth gain and offset maps for any sensor."""

"""All that differs between VisDial and GuessWhat?!."""

"""What there is to say about each input column: what it explains and does, and what is amiss with it."""

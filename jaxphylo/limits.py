"""The largest inputs accepted. Anything larger is refused before any work starts."""

MOST_TIPS = 1_000_000
MOST_ORDERED_STATES = 2_000
MOST_UNORDERED_STATES = 100
MOST_PARAMETERS = 500
MOST_LEVS = 20_000
# Rows times states. A gradient keeps about five float64 arrays of this size, so this is near 16 GB.
MOST_CELLS = 400_000_000

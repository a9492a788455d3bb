"""Linear units that learn from the correlation of their inputs and outputs."""

"""Rules in which units compete for each input."""

"""What every rule shares: batches, schedules, loops, sweeps and validation."""

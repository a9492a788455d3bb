"""Soft competition: Gaussian mixtures, anomaly scores from their density, and competing experts."""

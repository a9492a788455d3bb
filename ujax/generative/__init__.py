"""Deep generative models, and classifiers that learn from few labels with them."""

"""Look at the user's own machine: whether it computes correctly, and how fast."""

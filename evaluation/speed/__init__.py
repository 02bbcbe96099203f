"""`m2a speed`: what adapting costs, side by side in one run."""

"""`python -m evaluation.speed`: what adapting costs, side by side in one run."""

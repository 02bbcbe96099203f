"""`python -m evaluation.gauntlet`: hard streams, for the frozen model, plain M2A and the guard."""

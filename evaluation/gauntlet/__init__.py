"""`m2a gauntlet`: hard streams, for the frozen model, plain M2A and the guard."""

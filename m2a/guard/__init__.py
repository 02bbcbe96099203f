"""The guard watches the adapted and the frozen model, and says which of them answers.

`signals` looks for harm without labels. `policy` serves, falls back or rolls back. `feedback` lets
labels overrule the signals, and `report` puts the verdict into words.
"""

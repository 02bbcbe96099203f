"""A layer around a method's step that keeps a stream from getting worse than the frozen model.

`prevent` chooses what is learned from and holds the weights near the source. `detect` weighs the
adapted model against the frozen one, without labels. `recover` decides which of them answers.
`feedback` lets labels overrule all that, and `explain` puts it into words.
"""

"""Learning from a few labels at once, beside the model and with no gradient.

A frame is remembered as a `glimpse`. `fit` corrects the answers by the labelled ones, `asking` says
which to label next, and `memory` is the part of a stream's state that holds them.
"""

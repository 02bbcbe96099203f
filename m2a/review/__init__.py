"""Measuring a stream's accuracy from a few frames that an operator labels.

`screening` shows frames to the plain frozen model, and `sample` keeps some of them. `questions`
says what a label is for each task. `labels` gives them to the guard, and to `accuracy`, and
`teaching` to the stream's memory.
"""

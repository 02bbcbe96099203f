"""Measuring a stream's accuracy from a few frames that an operator labels.

`screening` shows frames to the plain frozen model, and `sample` keeps some of them. `questions`
says what a label is for each task, and `classes` follows classes that are renamed. `accuracy` turns
labels into estimates, and `feedback` gives them to the guard.
"""

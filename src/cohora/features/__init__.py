"""From histories to numbers: a sparse matrix, and visit sequences with their gaps.

Extraction is the same whoever the other patients are. `Scaler` is the only part that is fitted.
"""

"""What a cell means: an id, a time, a number, a word or an ICD code."""

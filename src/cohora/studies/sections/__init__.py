"""The sections of the reports, as typed blocks. None of this writes HTML."""

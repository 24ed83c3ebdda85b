"""One short file for each study, with their settings and the run folder."""

"""Who is predicted for, when, and with what outcome; and what was known by then."""

"""Error messages, redaction of user data and CSV escaping, which several packages share."""

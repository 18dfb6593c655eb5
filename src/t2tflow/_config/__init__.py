"""Parameters, the resolved configuration, and the plain data that flows and the runtime share."""

"""Readers of users' files. `examples` is the way in, and `formats/` has one module a format."""

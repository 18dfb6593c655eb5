"""Readers of user data.

The entry point is `reading.ExampleReader`, and `formats/` has a module for each file format.
"""

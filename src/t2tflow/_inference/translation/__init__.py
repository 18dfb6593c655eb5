"""Lets a model that was trained on plain sentences translate real text.

`translator` splits an input into sentences, hides what must not change, and normalizes its case.
After the model has run, `restoring` puts all of that back.
"""

"""Pretrained encoders as their publishers store them, on the hub or in a folder."""

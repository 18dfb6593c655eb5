"""The datagen stage, which turns a T2T problem or user data into a vocabulary and shards."""

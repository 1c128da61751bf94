"""The papers' tables and figures: definitions as data, and one resumable runner. Needs the `train` extra."""

"""Runs Lightning's fits and other passes over the clips, on one rank or several."""

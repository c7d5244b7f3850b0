"""Folders of clips with no manifest: the words are in a `.txt` file beside each clip, or in the folders' names."""

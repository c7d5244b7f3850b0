"""Vocabulary and grammars."""

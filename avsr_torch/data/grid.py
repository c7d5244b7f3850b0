"""The GRID reader of `avsr_torch.data.corpora`."""

from avsr_torch.data.corpora.grid import GRID_GRAMMAR, grid_words, read_grid

__all__ = ["GRID_GRAMMAR", "grid_words", "read_grid"]

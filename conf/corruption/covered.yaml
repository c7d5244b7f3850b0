covered:
  _target_: avsr_torch.augment.CoveredMouth
  left: 0.3 # fractions of the picture; these hide the mouths of the GRID corpus
  top: 0.617
  right: 0.66
  bottom: 0.92

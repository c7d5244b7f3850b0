blur:
  _target_: avsr_torch.augment.Blur
  sigma: 5 # pixels of the full frame

blur:
  _target_: avsr_torch.data.corruption.Blur
  sigma: 5 # pixels of the full frame

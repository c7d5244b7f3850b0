clipping:
  _target_: avsr_torch.augment.Clipping
  gain: 30 # dB past the clip's peak

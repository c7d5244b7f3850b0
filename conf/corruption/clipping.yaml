clipping:
  _target_: avsr_torch.data.corruption.Clipping
  gain: 30 # dB past the clip's peak

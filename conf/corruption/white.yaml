white:
  _target_: avsr_torch.augment.WhiteNoise
  snr: 10 # dB

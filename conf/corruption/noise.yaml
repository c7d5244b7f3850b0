noise:
  _target_: avsr_torch.augment.FileNoise
  path: ???
  snr: 10 # dB

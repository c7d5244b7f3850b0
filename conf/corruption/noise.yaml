noise:
  _target_: avsr_torch.data.corruption.FileNoise
  path: ???
  snr: 10 # dB

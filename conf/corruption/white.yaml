white:
  _target_: avsr_torch.data.corruption.WhiteNoise
  snr: 10 # dB

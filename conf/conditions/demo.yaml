white:
  _target_: avsr_torch.augment.WhiteNoise
  snr: [20, 10, -5]
  title: white noise
  unit: dB SNR
blur:
  _target_: avsr_torch.augment.Blur
  sigma: [6]
  unit: px

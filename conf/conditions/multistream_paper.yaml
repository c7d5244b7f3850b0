white:
  _target_: avsr_torch.augment.WhiteNoise
  snr: [20, 15, 10, 5, 0]
  title: white noise
  unit: dB SNR

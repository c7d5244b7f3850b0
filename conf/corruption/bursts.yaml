bursts:
  _target_: avsr_torch.augment.Bursts
  snr: -10 # dB, while on
  period: 1.0 # seconds, half on and half off

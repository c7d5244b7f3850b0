bursts:
  _target_: avsr_torch.data.corruption.Bursts
  snr: -10 # dB, while on
  period: 1.0 # seconds, half on and half off

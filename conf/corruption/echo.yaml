echo:
  _target_: avsr_torch.augment.Echo
  rt60: 0.5 # seconds for the echo to fall by 60 dB

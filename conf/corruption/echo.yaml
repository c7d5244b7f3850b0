echo:
  _target_: avsr_torch.data.corruption.Echo
  rt60: 0.5 # seconds for the echo to fall by 60 dB

freeze:
  _target_: avsr_torch.data.corruption.Freeze
  start: 0.0 # seconds

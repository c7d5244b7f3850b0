freeze:
  _target_: avsr_torch.augment.Freeze
  start: 0.0 # seconds

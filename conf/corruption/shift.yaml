shift:
  _target_: avsr_torch.augment.Shift
  seconds: 0.08 # by which the picture is late; negative for early

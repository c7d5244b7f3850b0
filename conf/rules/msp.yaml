msp:
  _target_: avsr_torch.fusion.MaxStreamPosterior
  _partial_: true

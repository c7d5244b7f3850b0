mwsp:
  _target_: avsr_torch.fusion.MaxStreamPosterior
  _partial_: true
  steps: 10 # the streams' exponents are multiples of 1/steps that add up to 1

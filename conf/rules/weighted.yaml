weighted:
  _target_: avsr_torch.training.rules.weighted_product
  _partial_: true
  weights: # streams that are not named here share what is left of 1
    audio: 0.7
    video: 0.3

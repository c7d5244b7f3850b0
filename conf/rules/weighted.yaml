weighted:
  _target_: avsr_torch.fusion.WeightedProduct
  _partial_: true
  weights:
    audio: 0.7
    video: 0.3

# Adds fusion=adaptive and async_adaptive, and trains any rule that has parameters. stages.weighting=null leaves it out.
weighting:
  _target_: avsr_torch.training.weighting.Weighting
  copies: 600 # of held-out clips, most of them with noise or blur
  mismatch: 0.1 # how often a stream, other than the first, is given the scores of another moment
  epochs: 5
  learning_rate: 0.01

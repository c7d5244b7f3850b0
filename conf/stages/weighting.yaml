# Adds fusion=adaptive and async_adaptive, and trains any rule that has parameters. stages.weighting=null leaves it out.
weighting:
  _target_: avsr_torch.training.stages.weighting.Weighting
  copies: 600 # of held-out clips, most of them with noise or blur
  mismatch: 0.5 # how often a stream of an undamaged copy, other than the first, has the scores of another moment
  cost: 0.15 # nats of loss for each unit of weight
  epochs: 5
  learning_rate: 0.01
  batch_size: {cpu: 8, cuda: 16} # clips of one step, over all ranks; or one number for every device

# Lattice-free MMI on the Gaussian mixtures.
sequence:
  _target_: avsr_torch.training.sequence.SequenceStage
  schedule:
    _target_: avsr_torch.training.gradient.Schedule
    epochs: 3
    learning_rate: 0.01
  scale: 0.03 # of the scores; lower keeps more of the wrong sentences in play
  batch_size: 16
  emissions: null # which to train; null for all

# Lattice-free MMI on the Gaussian mixtures. stages.sequence=null leaves it out.
sequence:
  _target_: avsr_torch.training.stages.sequence.SequenceStage
  emissions: [video] # of those that the model has; on clean audio it gains a little, and loses a lot in noise
  fewest_clips: 300 # Gaussians tell a small training set apart already, which leaves the loss nothing to teach
  schedule:
    _target_: avsr_torch.training.gradient.Schedule
    epochs: 6
    learning_rate: 0.01
  stride: 4 # the loss scores one frame in so many, and repeats it; 4 is the rate of video at 25 frames a second
  scale: 0.005 # of the scores; lower keeps more of the wrong sentences in play
  batch_size: {cpu: 16, cuda: 32} # clips of one step, over all ranks; or one number for every device

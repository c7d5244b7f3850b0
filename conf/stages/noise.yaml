# Adds robust_audio: Gaussians for sound with noise, echo and long pauses. Adaptive fusion reads it, and it is the
# default of a model that has only sound. stages.noise=null leaves it out.
noise:
  _target_: avsr_torch.training.stages.noise.NoiseStage
  copies: 1200 # about how many damaged copies are made, with 1 to 20 of each clip
  snr: [-2, 25] # dB, of the speech without its pauses
  mixtures: 8 # Gaussians a state for the copies; at most 2 where a word has 8 examples or fewer
  share: 0.2 # of each state's probability
  prior_count: 30.0 # frames' worth of pull on each variance towards the pooled one

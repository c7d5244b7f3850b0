# Where there are several streams, adds robust_audio: Gaussians for noisy and echoing sound, which adaptive fusion
# then reads. stages.noise=null leaves it out.
noise:
  _target_: avsr_torch.training.noise.NoiseStage
  copies: 1200 # about how many damaged copies are made, with 1 to 10 of each clip
  snr: [-5, 20] # dB
  mixtures: 8 # new Gaussians a state
  share: 0.3 # of each state's probability

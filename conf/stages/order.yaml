# @package _global_
# The stages run in this order, after the Gaussian mixtures. One that is null does not run, and `others` stands for
# those of your own that are not listed.
stage_order: [sequence, networks, noise, asynchrony, snr, weighting, others, balance, confidence]
stages:
  sequence: null
  networks: null
  noise: null
  asynchrony: null
  snr: null
  weighting: null
  balance: {_target_: avsr_torch.training.stages.balance.BalanceStage} # tunes each fusion, and gives dev_wer
  confidence: null

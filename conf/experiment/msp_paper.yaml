# @package _global_
# Seymour, Ming and Stewart (Interspeech 2005): isolated digits, a model for each speaker.
defaults:
  - override /protocol: per_speaker
  - override /conditions: msp_paper
  - override /audio: mfcc
  - override /video: geometry
  - override /rules: [weighted, msp]

units: words
data:
  words: [zero, one, two, three, four, five, six, seven, eight, nine]
video:
  mean_window: null # the paper only standardises
model:
  states: 16
  mixtures: 1
stages:
  sequence: null
  asynchrony: null
  snr: null
  noise: null
  weighting: null
  confidence: null
report:
  title: Maximum stream posterior, after Seymour, Ming and Stewart

# @package _global_
# Dupont and Luettin (ICSLP 1998): continuous speech, with the streams in step (Model 1) or not (Model 2).
defaults:
  - /stages/snr
  - override /protocol: jackknife
  - override /conditions: multistream_paper
  - override /audio: plp
  - override /video: shape
  - override /rules: [weighted]

units: words
video:
  hold: true
model:
  frames_per_state: 5.0 # which gives GRID's words 3 to 9 states
  mixtures: 2
  method: viterbi
  concatenate: false
stages:
  sequence: null
  asynchrony:
    own: {audio: {mixtures: 2}, video: {mixtures: 2}} # Model 2 is trained through its own paths
  noise: null
  weighting: null
  confidence: null
oracle:
  fusions: [weighted, async]
report:
  title: Multi-stream asynchrony, after Dupont and Luettin
  main: async (oracle)
  labels:
    weighted: Model 1
    async: Model 2
    snr: Model 1 (estimated SNR)
    async_snr: Model 2 (estimated SNR)

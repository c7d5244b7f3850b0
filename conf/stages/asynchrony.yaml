# Adds fusion=async, in which the streams may drift apart inside a word. stages.asynchrony=null leaves it out.
asynchrony:
  _target_: avsr_torch.training.stages.asynchrony.stage.Asynchrony
  weights: null # by stream; null takes those of fusion=weighted, and skips the stage unless there are two streams
  max_lag: 3 # states that one stream may be ahead; null for no bound
  silence_alone: true # whether one stream may be silent at a word's ends while the other is not
  learn: true # whether the arcs between pairs of states get probabilities of their own
  prune: 0.05 # drops the arcs taken at most this often per example of their word; null keeps all
  # Streams that get word models and Gaussians of their own, trained through the product. The others share theirs.
  # As in {audio: {mixtures: 2}, video: {frames_per_state: 5}}; `states` gives every word the same number.
  own: null

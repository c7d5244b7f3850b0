# Calibrates the words' confidences, and the threshold below which the default fusion rejects an utterance.
# stages.confidence=null leaves it out.
confidence:
  _target_: avsr_torch.training.calibration.Calibration
  copies: 300 # of held-out clips, most of them damaged
  unknown: 4.0 # the weight of a clear utterance with an unknown word, where one without has 1
  strictness: 2.5 # the cost of accepting it, where losing a right word costs 1; 0 rejects nothing

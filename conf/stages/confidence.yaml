# Calibrates the words' confidences, and the threshold below which the default fusion rejects an utterance.
# stages.confidence=null leaves it out.
confidence:
  _target_: avsr_torch.training.calibration.Calibration
  copies: 300 # of held-out clips, most of them damaged
  unknown: 0.5 # how many utterances with an unknown word are expected for each without
  strictness: 0.6 # the cost of accepting a wrong word, where losing a right one costs 1; 0 rejects nothing

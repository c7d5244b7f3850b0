# 15 MFCCs from 30 filters, with deltas over 5 frames (Seymour, Ming and Stewart).
_target_: avsr_torch.features.stream.Stream
source:
  _target_: avsr_torch.features.audio.SoundSource
  measures:
    mfcc:
      _target_: avsr_torch.features.audio.MFCC
      rate: 8000 # so that a model works with recordings at any rate from 8 kHz up
      coefficients: 15
      filters: 30
      depth: 60.0
mean_window: null
context: 5

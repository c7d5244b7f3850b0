# 15 MFCCs from 30 filters, with deltas over 5 frames (Seymour, Ming and Stewart).
_target_: avsr_torch.features.stream.Stream
source:
  _target_: avsr_torch.features.audio.SoundSource
  measures:
    mfcc:
      _target_: avsr_torch.features.audio.MFCC
      rate: 16000
      coefficients: 15
      filters: 30
      depth: 60.0
mean_window: null
context: 5

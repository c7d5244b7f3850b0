# For whole words, 15 MFCCs from 30 filters, with deltas over 5 frames (Seymour, Ming and Stewart).
# For phones or letters, LDA over 9 frames of them.
_target_: avsr_torch.features.stream.Stream
source:
  _target_: avsr_torch.features.audio.SoundSource
  measures:
    mfcc:
      _target_: avsr_torch.features.audio.MFCC
      rate: {narrowband: 8000, wideband: 16000} # at 8000, a model works with recordings at any rate from there up
      coefficients: {words: 15, subwords: 13}
      filters: {words: 30, subwords: 24}
      depth: 60.0
mean_window: auto # seconds before and after each frame, or null; auto is one of the next two
words: {mean_window: null}
subwords: {mean_window: [3.0, 1.0]}
context: {words: 5, subwords: 9}
discriminants: {words: null, subwords: 40}

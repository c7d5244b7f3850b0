# 12 RASTA-PLP coefficients, their deltas and the delta of the energy: 25 features.
_target_: avsr_torch.features.stream.Stream
source:
  _target_: avsr_torch.features.audio.SoundSource
  measures:
    plp:
      _target_: avsr_torch.features.audio.PLP
      rate: 8000
      coefficients: 12
      depth: 60.0
      rasta: true
mean_window: null
context: 5
deltas_only: 1 # the energy, which comes first

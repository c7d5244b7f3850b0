# Seven measurements of the lips, and their deltas (Seymour, Ming and Stewart).
defaults:
  - lips
  - _self_

source:
  contours:
    _target_: avsr_torch.features.lips.LipContours
  measures:
    geometry:
      _target_: avsr_torch.features.lips.LipGeometry
context: 5
step: 2

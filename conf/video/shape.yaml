# 12 shape and 12 intensity components, and their deltas (Dupont and Luettin).
defaults:
  - lips
  - _self_

source:
  contours:
    _target_: avsr_torch.features.lips.LipContours
  measures:
    shape:
      _target_: avsr_torch.features.lips.LipShape
    profiles:
      _target_: avsr_torch.features.lips.LipProfiles
components:
  shape: 12
  profiles: 12
context: 5
step: 2

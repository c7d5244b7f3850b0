# What all video features share. Choose several to combine them: video=[appearance,geometry].
_target_: avsr_torch.features.stream.Stream
source:
  _target_: avsr_torch.features.lips.LipSource
  tracker:
    _target_: avsr_torch.features.lips.MouthTracker
    locator: ${face.locator}
mean_window: [3.0, 1.0] # seconds before and after each frame

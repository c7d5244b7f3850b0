# Find the face anywhere in the picture.
locator:
  _target_: avsr_torch.features.lips.FaceDetector

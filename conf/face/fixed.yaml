# The face starts at a known place, given as [x, y] in fractions of the picture. Nothing is downloaded.
locator:
  _target_: avsr_torch.features.lips.FixedFace
  eyes: ???
  nose: ???
  mouth: ???

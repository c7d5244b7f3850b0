# Principal components of the grey mouth, then LDA over stacked frames.
defaults:
  - lips
  - _self_

source:
  measures:
    pixels:
      _target_: avsr_torch.features.lips.Pixels
components:
  pixels: 80
context: 5
step: 4 # in frames of 10 ms
discriminants: 60

# The paper gives the number of levels, the ends of the first two ranges, and a picture with a blur of 12.
white:
  _target_: avsr_torch.data.corruption.WhiteNoise
  snr: [30, 25, 20, 15, 10, 5, 0]
  title: white noise
  unit: dB
mpeg4:
  _target_: avsr_torch.data.corruption_codec.Mpeg4
  kbps: [512, 256, 128, 64, 32, 16, 8, 4]
  title: MPEG-4
  unit: kbps
blur:
  _target_: avsr_torch.data.corruption.Blur
  sigma: [2, 4, 6, 8, 10, 12, 14, 16, 18, 20]
  unit: px

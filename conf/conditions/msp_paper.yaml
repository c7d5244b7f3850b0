# The paper gives the numbers of levels and the ends of the first two ranges. It shows a blur of 12 px in a picture of
# 720 x 576, which is 6 px in GRID's.
white:
  _target_: avsr_torch.augment.WhiteNoise
  snr: [30, 25, 20, 15, 10, 5, 0]
  title: white noise
  unit: dB SNR
mpeg4:
  _target_: avsr_torch.augment.Mpeg4
  kbps: [512, 256, 128, 64, 32, 16, 8, 4]
  title: MPEG-4
  unit: kbps
blur:
  _target_: avsr_torch.augment.Blur
  sigma: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
  unit: px

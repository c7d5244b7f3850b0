# Damage that no stage of training simulates. data.noise names a recording, such as one of wind.
noise:
  _target_: avsr_torch.augment.FileNoise
  path: ${data.noise}
  snr: [0]
  title: recorded noise
  unit: dB SNR
clipping:
  _target_: avsr_torch.augment.Clipping
  gain: [30]
  unit: dB
mpeg4:
  _target_: avsr_torch.augment.Mpeg4
  kbps: [4]
  title: MPEG-4
  unit: kbps
freeze:
  _target_: avsr_torch.augment.Freeze
  start: [0]
  title: picture frozen from
  unit: s
covered:
  _target_: avsr_torch.augment.CoveredMouth
  title: covered mouth

# Clean clips are always tested. Each entry is a corruption, of which one argument may list levels. null drops an entry.
white:
  _target_: avsr_torch.augment.WhiteNoise
  snr: [20, 10, 0, -10]
  title: white noise
  unit: dB SNR
noise:
  _target_: avsr_torch.augment.FileNoise
  path: ${data.noise}
  snr: [10, 0]
  title: recorded noise
  unit: dB SNR
bursts:
  _target_: avsr_torch.augment.Bursts
  snr: [-10]
  unit: dB SNR
blur:
  _target_: avsr_torch.augment.Blur
  sigma: [5, 13]
  unit: px

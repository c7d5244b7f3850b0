# +stages=snr adds fusion=snr and fusion=async_snr, whose stream weight follows a blind estimate of the SNR.
snr:
  _target_: avsr_torch.training.stages.snr.SnrMap
  snrs: [-5, 0, 5, 10, 15, 20, 30] # dB of white noise on the held-out clips, which the map is fitted on

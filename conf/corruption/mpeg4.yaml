mpeg4:
  _target_: avsr_torch.data.corruption.Mpeg4
  kbps: 32

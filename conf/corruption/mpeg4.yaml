mpeg4:
  _target_: avsr_torch.augment.Mpeg4
  kbps: 32

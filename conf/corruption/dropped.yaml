dropped:
  _target_: avsr_torch.augment.DroppedFrames
  share: 0.5 # of the pictures

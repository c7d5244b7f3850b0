dropped:
  _target_: avsr_torch.data.corruption.DroppedFrames
  share: 0.5 # of the pictures

networks:
  _target_: avsr_torch.training.networks.NetworkStage
  streams:
    audio:
      _target_: avsr_torch.training.networks_fit.NetworkSettings
      features:
        _target_: avsr_torch.features.network_stream.NetworkStream
        source:
          _target_: avsr_torch.features.audio.SoundSource
          measures:
            log_mel: {_target_: avsr_torch.features.audio.LogMel, rate: 8000, filters: 40}
        mean_window: [3.0, 1.0]
        stride: 4
        stack: true
      network: {_target_: avsr_torch.emissions.TemporalNetwork, _partial_: true}
      augmentations:
        echo: {_target_: avsr_torch.training.augmentation.Echo, probability: 0.15, seconds: [0.15, 0.8]}
        babble: {_target_: avsr_torch.training.augmentation.Babble, probability: 0.25, snr: [-5, 20]}
        noise: {_target_: avsr_torch.training.augmentation.Noise, probability: 0.65, snr: [-20, 20]}
        bursts: {_target_: avsr_torch.training.augmentation.Bursts, probability: 0.15, snr: [-25, 5]}
        drop: {_target_: avsr_torch.training.augmentation.Drop, rate: 0.5, seconds: 0.15}
      schedule: {_target_: avsr_torch.training.gradient.Schedule, epochs: 60, learning_rate: 0.003, weight_decay: 0.1}
      batch_size: 8
      tempo: 0.1
      mixup: 0.0
      sequence_share: 0.3
      sequence_weight: 0.1
      sequence_scale: 0.1
      doubt: 0.001
    video:
      _target_: avsr_torch.training.networks_fit.NetworkSettings
      features:
        _target_: avsr_torch.features.network_stream.NetworkStream
        source:
          _target_: avsr_torch.features.lips.LipSource
          tracker: ${video.source.tracker}
          measures:
            pixels: {_target_: avsr_torch.features.lips.Pixels, height: 16, width: 24}
        mean_window: [3.0, 1.0]
        stride: 4
      network: {_target_: avsr_torch.emissions.PictureNetwork, _partial_: true}
      augmentations:
        shift: {_target_: avsr_torch.training.augmentation.Shift, probability: 0.8, extent: 0.05, mirror: true}
        blur: {_target_: avsr_torch.training.augmentation.Blur, probability: 0.2, sigma: 0.3}
        drop: {_target_: avsr_torch.training.augmentation.Drop, rate: 0.5, seconds: 0.15}
      schedule: {_target_: avsr_torch.training.gradient.Schedule, epochs: 80, learning_rate: 0.003, weight_decay: 0.1}
      batch_size: 8
      tempo: 0.1
      mixup: 0.0
      sequence_share: 0.3
      sequence_weight: 0.1
      sequence_scale: 0.1
      doubt: 0.001
  arrays: # each stream that a manifest lists as .npy files
    _target_: avsr_torch.training.networks_fit.NetworkSettings
    _partial_: true
    network: {_target_: avsr_torch.emissions.TemporalNetwork, _partial_: true}
    augmentations:
      drop: {_target_: avsr_torch.training.augmentation.Drop, rate: 0.5, seconds: 0.15}
    schedule: {_target_: avsr_torch.training.gradient.Schedule, epochs: 40, learning_rate: 0.003, weight_decay: 0.1}
    batch_size: 8
    tempo: 0.1
    mixup: 0.0
    sequence_share: 0.3
    sequence_weight: 0.1
    sequence_scale: 0.1
    doubt: 0.001

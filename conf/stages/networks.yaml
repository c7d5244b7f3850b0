# A network for each stream: see docs/hybrid.md. An augmentation that is null is left out.
networks:
  _target_: avsr_torch.training.stages.networks.stage.NetworkStage
  streams:
    audio:
      _target_: avsr_torch.training.stages.networks.fit.NetworkSettings
      features:
        _target_: avsr_torch.features.network_stream.NetworkStream
        source:
          _target_: avsr_torch.features.audio.SoundSource
          measures:
            log_mel: {_target_: avsr_torch.features.audio.LogMel, rate: {narrowband: 8000, wideband: 16000}, filters: 40}
        mean_window: [3.0, 1.0] # seconds before and after each frame
        stride: 4 # frames of 10 ms to a step of the network
        stack: true
      network:
        _target_: auto # or a class of your own
        _partial_: true
        words: {_target_: avsr_torch.emissions.TemporalNetwork}
        subwords: {_target_: avsr_torch.emissions.neural_networks.large_temporal_network}
      members: 1 # networks that are trained one after another, and averaged
      augmentations:
        warp: {words: null, subwords: {_target_: avsr_torch.augment.FrequencyWarp, extent: 0.06}}
        echo: {_target_: avsr_torch.augment.Echo.on_features, probability: 0.15, seconds: [0.15, 0.8]}
        babble:
          _target_: avsr_torch.augment.Babble.on_features
          probability: {words: 0.25, subwords: 0.1}
          snr: [{words: -5, subwords: 5}, {words: 20, subwords: 25}]
        noise:
          _target_: avsr_torch.augment.ColouredNoise.on_features
          probability: {words: 0.65, subwords: 0.3}
          snr: [{words: -20, subwords: -5}, {words: 20, subwords: 30}]
        bursts: {_target_: avsr_torch.augment.Bursts.on_features, probability: {words: 0.15, subwords: 0.03}, snr: [-25, 5]}
        bands: {words: null, subwords: {_target_: avsr_torch.augment.FrequencyMask, count: 2, share: 0.15}}
        drop: {_target_: avsr_torch.augment.TimeMask, rate: 0.5, seconds: 0.15}
        outage: {_target_: avsr_torch.augment.TimeMask, rate: 0.02, seconds: 2.0}
      schedule:
        _target_: avsr_torch.training.gradient.Schedule
        epochs: {words: 100, subwords: 24}
        learning_rate: 0.003
        weight_decay: 0.1
      # Clips of one step, over all ranks; or one number for every device.
      batch_size: {cpu: {words: 8, subwords: 4}, cuda: {words: 32, subwords: 8}}
      tempo: 0.1 # clips are up to this much faster or slower
      sequence_share: 0.3 # the last part of training, which adds lattice-free MMI to the cross-entropy
      sequence_weight: 0.1 # of a clip's MMI loss, beside the mean cross-entropy of a frame
      sequence_scale: 0.1 # of the scores, in that loss
      doubt: 0.03 # the probability that a frame misleads, whose log is the lowest score
    video:
      _target_: avsr_torch.training.stages.networks.fit.NetworkSettings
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
      members: 4
      augmentations:
        shift: {_target_: avsr_torch.augment.RandomAffine.on_features, probability: 0.8, extent: 0.03}
        blur: {_target_: avsr_torch.augment.Blur.on_features, probability: 0.2, sigma: 0.3}
        drop: {_target_: avsr_torch.augment.TimeMask, rate: 0.5, seconds: 0.15}
        outage: {_target_: avsr_torch.augment.TimeMask, rate: 0.02, seconds: 2.0}
      schedule: {_target_: avsr_torch.training.gradient.Schedule, epochs: 24, learning_rate: 0.003, weight_decay: 0.1}
      batch_size: {cpu: 8, cuda: 32}
      tempo: 0.1
      sequence_share: 0.3
      sequence_weight: 0.1
      sequence_scale: 0.1
      doubt: 0.3
  arrays: # each stream that a manifest lists as .npy files
    _target_: avsr_torch.training.stages.networks.fit.NetworkSettings
    _partial_: true
    network: {_target_: avsr_torch.emissions.TemporalNetwork, _partial_: true}
    members: 1
    augmentations:
      drop: {_target_: avsr_torch.augment.TimeMask, rate: 0.5, seconds: 0.15}
    schedule: {_target_: avsr_torch.training.gradient.Schedule, epochs: 40, learning_rate: 0.003, weight_decay: 0.1}
    batch_size: {cpu: 8, cuda: 32}
    tempo: 0.1
    sequence_share: 0.3
    sequence_weight: 0.1
    sequence_scale: 0.1
    doubt: 0.03

_target_: avsr_torch.training.stages.gmm.settings.GmmSettings
states: null # of each word or unit; null gives a unit 3, and sets those of a word by its mean duration
frames_per_state: 2.0 # in frames of 10 ms, when states is null
silence_states: 3 # 0 for no silence model
skips: true # whether a state of a whole word may be jumped over
mixtures: null # Gaussians a state; null for as many as the data supports
method: baum_welch # or viterbi
flat_start_iterations: 8
iterations: 4 # after each split
joint_iterations: 2 # with all streams placing the frames together
joint_alignment: false # whether the later stages get the alignment of all streams together, or of the first
variance_floor: 0.01 # as a share of each feature's overall variance
prior_count: {words: 100.0, subwords: 25.0} # frames' worth of pull on each variance towards the pooled one
concatenate: true # train the emissions that fusion=concat needs
subwords: # for units=phones and units=letters
  _target_: avsr_torch.training.stages.subwords.settings.SubwordSettings
  leaves: null # the most tied states of the first stream; null sets them by the corpus's length
  fewest_frames: 50 # of a tied state
  speaker_adaptive: true # where the clips name several speakers

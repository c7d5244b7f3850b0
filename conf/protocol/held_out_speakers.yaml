# Every speaker of the manifests is tested by a model that never heard or saw them.
_target_: avsr_torch.evaluation.experiments.protocols.HeldOutSpeakers
groups: 5 # at most this many models; with fewer speakers, each is held out alone

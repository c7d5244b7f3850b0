# A model for each speaker, from all the manifests' clips (Seymour, Ming and Stewart).
_target_: avsr_torch.evaluation.experiments.protocols.PerSpeaker
share: 0.6 # of each transcript's repetitions that train; the rest test
repetitions: 10 # a speaker who has more gets a model for each full set; null for one model from all

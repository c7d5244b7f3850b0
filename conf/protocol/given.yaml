# The manifests as they are. Without data.test, a fifth of data.train is set aside.
_target_: avsr_torch.evaluation.experiments.protocols.GivenSplits

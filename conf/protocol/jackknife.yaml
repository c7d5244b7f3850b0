# All the manifests' clips are cut into parts. In turn one tests, one tunes and the rest train (Dupont and Luettin).
_target_: avsr_torch.evaluation.experiments.protocols.JackKnife
cuts: 5

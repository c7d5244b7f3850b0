# The stages that may follow the Gaussian mixtures, in the order in which they run. One that is null does not.
sequence: null
networks: null
noise: null
asynchrony: null
snr: null
weighting: null
confidence: null

# Only networks use the low precision. HMM recursions and statistics stay exact.
defaults: [default, _self_]

precision: bf16-mixed

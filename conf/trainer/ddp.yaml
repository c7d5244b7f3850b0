# A rank on each GPU, or on CPU cores where there is none.
defaults: [default, _self_]

devices: auto

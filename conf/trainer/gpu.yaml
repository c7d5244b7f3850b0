defaults: [default, _self_]

accelerator: cuda

# One device: a GPU if there is one. Add any other argument of Lightning's Trainer, as in +trainer.gradient_clip_val=1.
accelerator: auto # auto, cpu or cuda
devices: 1 # processes on each node; auto for one a GPU, or with no GPU one a core, up to 8
num_nodes: 1
precision: auto # of networks in training: 32-true, bf16-mixed or 16-mixed; auto is bf16-mixed where that is native
timeout: 1800 # seconds that a rank waits for the others before it gives up

# CrissCross, Table S10, third row. Its epoch is 3.5M windows from 1.8M videos.
base: crisscross
size: paper
sizes:
  paper:
    optimiser: {lr: 1.0e-4, larc: 0.001}
    train: {batch_size: 2048, epochs: 100, windows_per_epoch: 1.94, hold_out: 0.01}

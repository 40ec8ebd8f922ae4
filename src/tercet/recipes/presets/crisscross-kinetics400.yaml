# CrissCross, Table S10, second row. Its epoch of "1M" is five windows from each of 240,000 videos.
base: crisscross
size: paper
sizes:
  paper:
    optimiser: {lr: 2.0e-4, final_lr: 0.5, larc: 0.001}
    train: {batch_size: 2048, epochs: 100, windows_per_epoch: 5, hold_out: 0.01}

# CrissCross, Table S10, first row.
base: crisscross
size: paper
sizes:
  paper:
    train: {batch_size: 512, epochs: 100, windows_per_epoch: 10, hold_out: 0.01}

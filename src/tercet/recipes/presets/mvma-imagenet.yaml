# MVMA's ResNet-50 run, with the paper's batch. Batch norm spans all of it, so it takes several GPUs.
base: mvma
size: paper
sizes:
  paper:
    train: {batch_size: 2048, epochs: 100}

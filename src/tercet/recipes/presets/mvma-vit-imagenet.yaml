# MVMA's ViT-S run, with the paper's batch. It has no batch norm, so train.accumulate splits it exactly.
base: mvma-vit
size: paper
sizes:
  paper:
    train: {batch_size: 1024, epochs: 100}

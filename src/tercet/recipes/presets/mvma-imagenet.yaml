# MVMA's ResNet-50 run, with the paper's batch. Split it over passes with train.accumulate.
base: mvma
size: paper
sizes:
  paper:
    train: {batch_size: 2048, accumulate: 16, epochs: 100}

# MVMA on ResNet-50 at double width, with the views of the released model.
base: mvma
size: paper
sizes:
  paper:
    picture: {width: 128, local: {count: 3}}
    train: {batch_size: 2048}

# The paper's run on LGD-3D with ResNet-101, which it fine-tunes on Kinetics-400.
base: mufi-six-facets
size: paper
picture: {backbone: lgd/resnet101}

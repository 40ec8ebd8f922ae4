# The baseline of MVMA's ViT form: the same crops, through one pipeline.
base: mvma-vit
picture: {augment: [simclr]}

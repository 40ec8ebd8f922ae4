# The baseline of MVMA's ConvNet form: two global views, and one pipeline.
base: mvma
picture: {augment: [simclr], local: null}
sizes:
  paper:
    method: {output: 256}
    picture: {crop_area: [0.08, 1.0]}
  tiny:
    train: {epochs: 200, step_range: [300, 7000]}

about: "MVMA's claim: local crops and several pipelines together beat either alone."
recipe: mvma
rows:
  MVMA:
  multi-crop alone: {set: {picture.augment: [simclr]}}
  multi-pipeline alone: {set: {picture.local: null}}
seeds: [0, 1, 2]

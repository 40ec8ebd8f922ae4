about: "MVMA's mixes of augmentation pipelines."
recipe: mvma
rows:
  simclr: {set: {picture.augment: [simclr]}}
  simclr + rand: {set: {picture.augment: [simclr, rand]}}
  simclr + auto: {set: {picture.augment: [simclr, auto]}}
  simclr + fast: {set: {picture.augment: [simclr, fast]}}
  simclr + rand + auto: {set: {picture.augment: [simclr, rand, auto]}}
  simclr + rand + fast: {set: {picture.augment: [simclr, rand, fast]}}
  all four: {set: {picture.augment: [simclr, rand, auto, fast]}}

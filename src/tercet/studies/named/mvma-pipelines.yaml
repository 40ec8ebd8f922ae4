about: "MVMA's mixes of augmentation pipelines, without local crops and with them."
recipe: mvma
rows:
  simclr: {set: {picture.augment: [simclr]}}
  simclr + rand: {set: {picture.augment: [simclr, rand]}}
  simclr + auto: {set: {picture.augment: [simclr, auto]}}
  simclr + fast: {set: {picture.augment: [simclr, fast]}}
  simclr + rand + auto: {set: {picture.augment: [simclr, rand, auto]}}
  simclr + rand + fast: {set: {picture.augment: [simclr, rand, fast]}}
  all four: {set: {picture.augment: [simclr, rand, auto, fast]}}
grid: {picture.local.count: [0, 4]}

about: "CrissCross's augmentation, drawn once for a clip or anew for every frame."
recipe: crisscross
rows:
  consistent:
  per frame: {set: {picture.per_frame: true}}

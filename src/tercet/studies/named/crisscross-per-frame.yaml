about: "CrissCross's section 4.5: the picture's crop, flip, jitter and grey, drawn once for a clip or anew for every frame."
recipe: crisscross-picture
set: {pipelines.crisscross: {blur: null, cutout: null}}
rows:
  consistent:
  per frame: {set: {picture.per_frame: true}}
scores: [{protocol: svm}]

about: "CrissCross's Table 3: the predictor and the projector."
recipe: crisscross
baseline: default
rows:
  predictor at the base rate: {set: {optimiser.predictor_lr: 1}}
  common predictor: {set: {method.shared_predictor: true}}
  two-layer projector: {set: {method.projector_layers: 2}}
  default:
scores: [{protocol: svm}]

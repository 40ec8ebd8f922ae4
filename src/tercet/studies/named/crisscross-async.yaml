about: "CrissCross's Table 2: with and without the asynchronous loss. Run it on each pretraining set."
recipe: crisscross
rows:
  without async: {set: {method.asynchronous: false}}
  with async:
scores: [{protocol: svm}, {protocol: svm, modality: both}]

about: "CrissCross's Figure 4: accuracy against epochs. Each length is a run of its own, with a whole schedule."
recipe: crisscross
rows:
  with async:
  without: {set: {method: {asynchronous: false}}}
lengths: [0.125, 0.25, 0.5, 1]
against: epochs
scores: [{protocol: svm}]

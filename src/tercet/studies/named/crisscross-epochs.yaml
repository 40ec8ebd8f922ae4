about: "CrissCross's accuracy against epochs. Each length is a run of its own, with a whole schedule."
recipe: crisscross
lengths: [0.125, 0.25, 0.5, 1]
against: epochs
scores: [{protocol: svm}]

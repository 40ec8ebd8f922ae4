about: "CrissCross's Figure 5: accuracy against the share of the sources that is trained on."
recipe: crisscross
grid: {train.share: [0.125, 0.25, 0.5, 1]}
against: train.share
scores: [{protocol: svm}]

about: "CrissCross's Figure 4: how far apart in time the two views lie."
recipe: crisscross
grid: {relaxation: [none, mild, medium, mixed, extreme]}
scores: [{protocol: svm}]

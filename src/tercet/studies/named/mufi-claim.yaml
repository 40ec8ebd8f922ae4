about: "MUFI's claim: over all facets, it beats the best single one, and one classifier for them all."
recipe: mufi
rows:
  MUFI:
  only: {recipe: mufi-single, for_each_facet: true}
  one joint classifier: {recipe: mufi-joint}
seeds: [0, 1, 2]
scores: [{protocol: svm, preset: mufi-linear}]

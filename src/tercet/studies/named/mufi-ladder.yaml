about: "MUFI's ablation ladder, as the linear accuracy on each facet and their mean."
recipe: mufi
baseline: with attention (MUFI)
rows:
  only: {recipe: mufi-single, for_each_facet: true}
  in sequence: {recipe: mufi-sequence}
  one joint classifier: {recipe: mufi-joint}
  a classifier for each facet: {recipe: mufi-separate}
  intra-facet, L2: {set: {method: {intra: distance, teachers: none, attention: false}}}
  intra-facet, contrastive: {set: {method: {teachers: none, attention: false}}}
  with video teachers: {set: {method: {teachers: video, attention: false}}}
  with all teachers: {set: {method: {attention: false}}}
  with attention (MUFI):
scores: [{protocol: svm, preset: mufi-linear}]

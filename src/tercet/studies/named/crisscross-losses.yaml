about: "CrissCross's Table 1: which pairs of views the loss uses."
recipe: crisscross
baseline: all
rows:
  picture alone: {recipe: crisscross-picture}
  sound alone: {recipe: crisscross-sound}
  intra: {set: {method: {synchronous: false, asynchronous: false}}}
  sync: {set: {method: {intra_video: false, intra_audio: false, asynchronous: false}}}
  async: {set: {method: {intra_video: false, intra_audio: false, synchronous: false}}}
  sync + intra: {set: {method: {asynchronous: false}}}
  sync + async: {set: {method: {intra_video: false, intra_audio: false}}}
  async + intra: {set: {method: {synchronous: false}}}
  picture + sync + async: {set: {method: {intra_audio: false}}}
  sound + sync + async: {set: {method: {intra_video: false}}}
  all:
scores: [{protocol: svm}]

about: "CrissCross's claim: its three losses together beat each alone."
recipe: crisscross
rows:
  all three:
  intra: {set: {method: {synchronous: false, asynchronous: false}}}
  sync: {set: {method: {intra_video: false, intra_audio: false, asynchronous: false}}}
  async: {set: {method: {intra_video: false, intra_audio: false, synchronous: false}}}
seeds: [0, 1, 2]
scores: [{protocol: svm}]

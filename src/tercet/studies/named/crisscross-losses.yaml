about: "CrissCross's Table 1: which pairs of views the loss uses."
recipe: crisscross
rows:
  picture alone: {set: {method: {intra_audio: false, synchronous: false, asynchronous: false}}}
  sound alone: {set: {method: {intra_video: false, synchronous: false, asynchronous: false}}}
  intra: {set: {method: {synchronous: false, asynchronous: false}}}
  sync: {set: {method: {intra_video: false, intra_audio: false, asynchronous: false}}}
  async: {set: {method: {intra_video: false, intra_audio: false, synchronous: false}}}
  sync + intra: {set: {method: {asynchronous: false}}}
  sync + async: {set: {method: {intra_video: false, intra_audio: false}}}
  async + intra: {set: {method: {synchronous: false}}}
  picture + sync + async: {set: {method: {intra_audio: false}}}
  sound + sync + async: {set: {method: {intra_video: false}}}
  all:

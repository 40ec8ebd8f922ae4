about: >-
  CrissCross's Table 5. Pictures: multi-scale crop, flip and colour jitter (base), grey (GS), blur (GB) and cutout (C).
  Sound: volume jitter (VJ), masks (M), time warp (TW) and crop (RC).
recipe: crisscross
rows:
  base: {recipe: crisscross-picture, set: {pipelines.crisscross: {grey: null, blur: null, cutout: null}}}
  GS: {recipe: crisscross-picture, set: {pipelines.crisscross: {blur: null, cutout: null}}}
  GS-C: {recipe: crisscross-picture, set: {pipelines.crisscross: {blur: null}}}
  GS-GB: {recipe: crisscross-picture, set: {pipelines.crisscross: {cutout: null}}}
  GS-GB-C: {recipe: crisscross-picture}
  VJ: {recipe: crisscross-sound, set: {sound.augment: {crop: null, frequency_masks: {count: 0}, time_masks: {count: 0}}}}
  VJ-M: {recipe: crisscross-sound, set: {sound.augment: {crop: null}}}
  VJ-M-TW: {recipe: crisscross-sound, set: {sound.augment: {crop: null, warp: 20}}}
  VJ-M-RC: {recipe: crisscross-sound}
  GS-C + VJ-M-RC: {set: {pipelines.crisscross: {blur: null}}}
  GS-GB + VJ-M-RC: {set: {pipelines.crisscross: {cutout: null}}}
  GS-GB-C + VJ-M-RC:
scores: [{protocol: svm}]

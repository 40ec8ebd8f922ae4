about: >-
  CrissCross's Table 5. Pictures: multi-scale crop, flip and colour jitter (base), grey (GS), blur (GB) and cutout (C).
  Sound: volume jitter (VJ), masks (M), time warp (TW) and crop (RC).
recipe: crisscross
rows:
  base: {set: {sound: null, pipelines.crisscross: {grey: null, blur: null, cutout: null}}}
  GS: {set: {sound: null, pipelines.crisscross: {blur: null, cutout: null}}}
  GS-C: {set: {sound: null, pipelines.crisscross: {blur: null}}}
  GS-GB: {set: {sound: null, pipelines.crisscross: {cutout: null}}}
  GS-GB-C: {set: {sound: null}}
  VJ: {set: {picture: null, sound.augment: {crop: null, frequency_masks: {count: 0}, time_masks: {count: 0}}}}
  VJ-M: {set: {picture: null, sound.augment: {crop: null}}}
  VJ-M-TW: {set: {picture: null, sound.augment: {crop: null, warp: 20}}}
  VJ-M-RC: {set: {picture: null}}
  GS-C + VJ-M-RC: {set: {pipelines.crisscross: {blur: null}}}
  GS-GB + VJ-M-RC: {set: {pipelines.crisscross: {cutout: null}}}
  GS-GB-C + VJ-M-RC:

# Picture pipelines that any recipe can name in `picture.augment`. Steps run in order, after the crop.
crisscross:  # Table S1
  flip: {p: 0.5}
  jitter: {p: 1.0, brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.2}
  grey: {p: 0.2}
  blur: {p: 0.5, kernel: 11, sigma: [0.1, 2.0]}
  normalise: {}
  cutout: {p: 1.0, size: 20}
crisscross-evaluation:  # the same without the blur, which the paper found to hurt a probe
  flip: {p: 0.5}
  jitter: {p: 1.0, brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.2}
  grey: {p: 0.2}
  normalise: {}
  cutout: {p: 1.0, size: 20}
mufi:
  flip: {p: 0.5}
  jitter: {p: 1.0, brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}
light:
  flip: {p: 0.5}
simclr:
  flip: {p: 0.5}
  jitter: {p: 0.8, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}
  grey: {p: 0.2}
  blur: {p: 1.0, kernel: 23, sigma: [0.1, 2.0]}
  solarise: {p: 0.2}
auto:
  auto_augment: {}
rand:
  rand_augment: {count: 2, magnitude: 9, operations: code}
fast:
  fast_auto_augment: {}
tercet:  # mild in colour, which in a small collection is among the best clues to what a clip shows
  flip: {p: 0.5}
  jitter: {p: 1.0, brightness: 0.2, contrast: 0.2, saturation: 0.2, hue: 0}
  normalise: {}
  still_or_motion: {p: 0.6}

# The baseline that uses the labels: CrissCross's picture backbone under a linear classifier.
method: {kind: supervised}
picture: {backbone: r2plus1d, augment: [crisscross-evaluation]}
optimiser: {name: adamw, lr: 1.0e-3, weight_decay: 0.05}
train: {epochs: 100, largest_batch: 256}

sizes:
  small:
    picture: {width: 32, size: 80, crop_area: [0.15, 1.0]}
    pipelines: {crisscross-evaluation: {cutout: {size: 14}}}
    train: {epochs: 100, step_range: [2000, 200000]}
    pack: {short_side: 160}
  tiny:
    picture: {width: 16, blocks: 1, frames: 2, fps: 4, size: 48, crop_area: [0.3, 1.0]}
    pipelines: {crisscross-evaluation: {cutout: {size: 9}}}
    optimiser: {lr: 3.0e-3}
    train: {largest_batch: 32, epochs: 100, step_range: [300, 3000]}
    pack: {short_side: 80}

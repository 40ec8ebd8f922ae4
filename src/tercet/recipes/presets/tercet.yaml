method: {kind: tercet}
picture: {backbone: r2plus1d, augment: [tercet]}
sound: {backbone: resnet}
relaxation: mixed
optimiser: {name: adamw, lr: 1.0e-3, weight_decay: 0.05}
train: {epochs: 100, windows_per_epoch: 10, largest_batch: 512}
cases:
  pictures: {picture: {frames: 1}, sound: null}
  sounds: {picture: null}
sizes:
  tiny:
    method: {hidden: 512, output: 128}
    picture: {backbone: convnet, width: 24, blocks: 1, frames: 2, fps: 4, size: 48, crop_area: [0.3, 1.0]}
    sound: {backbone: convnet, width: 16, blocks: 1, mels: 40, fft: 512, hop: 512}
    train: {largest_batch: 64, epochs: 20, step_range: [300, 1500]}
    pack: {short_side: 80, crf: 25}

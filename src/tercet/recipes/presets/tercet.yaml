# Tercet's own recipe. `tiny` is tuned; the larger sizes take CrissCross's and MVMA's networks and inputs.
method: {kind: tercet, temperature: 0.1, dropout: 0.1}
picture: {backbone: r2plus1d, crop_area: [0.2, 1.0], augment: [tercet]}
sound: {backbone: resnet}
pipelines: {tercet: {jitter: {brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}, still_or_motion: {p: 0.2}}}
relaxation: mixed
optimiser: {name: adamw, lr: 1.0e-3, weight_decay: 0.05}
train: {epochs: 100, windows_per_epoch: 10, largest_batch: 512}

cases:
  pictures:
    picture: {backbone: timm/resnet50, frames: 1, size: 224, crop_area: [0.3, 1.0], local: {}, augment: [simclr]}
    sound: null
    train: {windows_per_epoch: 1}
  sounds: {picture: null}
  pretrained:
    pipelines: {tercet: {still_or_motion: null}}
    optimiser: {lr: 5.0e-5, head_lr: 20}
    train: {epochs: 10, step_range: [500, 200000]}

sizes:
  small:
    method: {hidden: 1024, temperature: 0.2, dropout: 0.2}
    picture: {width: 32, size: 80}
    sound: {width: 32, mels: 64, hop: 320, augment: {frequency_masks: {size: 8}, time_masks: {size: 10}}}
    train: {largest_batch: 256, epochs: 50, step_range: [2000, 200000]}
    pack: {short_side: 160}
    cases:
      pictures:
        picture: {backbone: timm/resnet18, size: 128, local: {size: 64}}
        pipelines: {simclr: {blur: {kernel: 13, sigma: [0.1, 1.2]}}}
        train: {epochs: 200, step_range: [2000, 200000]}
      pretrained:
        picture: {size: 128}
  tiny:
    method: {hidden: 512, output: 128, temperature: 0.25, dropout: 0.4}
    picture: {backbone: motion-convnet, width: 24, blocks: 1, frames: 2, fps: 4, size: 48, test_crop: 1.0}
    sound:
      backbone: quick-convnet
      width: 16
      blocks: 1
      mels: 40
      fft: 512
      hop: 512
      augment: {gain: 0.5, frequency_masks: {count: 0}, time_masks: {count: 0}, crop: [0.6, 1.2], canvas: 1}
    pipelines: {tercet: {jitter: {brightness: 0.2, contrast: 0.2, saturation: 0.2, hue: 0}, still_or_motion: {p: 0.6}}}
    optimiser: {lr: 5.0e-3, warmup_epochs: 0.25}
    train: {largest_batch: 64, epochs: 10, step_range: [300, 1500]}
    pack: {short_side: 80, crf: 25}
    cases:
      pictures:
        method: {temperature: 0.2, dropout: 0.1}
        picture: {backbone: quick-convnet, width: 64, size: 48, local: null, crop_area: [0.15, 1.0]}
        pipelines: {simclr: {blur: null, solarise: null}}
        optimiser: {warmup_epochs: 1}
        train: {epochs: 100, step_range: [300, 3000]}
      pretrained:
        method: {dropout: 0.1}
        picture: {size: 96, crop_area: [0.3, 1.0]}
        optimiser: {lr: 5.0e-5, head_lr: 40}
        train: {largest_batch: 32, epochs: 2, step_range: [100, 500]}
        pack: {short_side: 128, crf: 23}

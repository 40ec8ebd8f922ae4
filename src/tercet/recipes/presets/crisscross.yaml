# CrissCross (Sarkar and Etemad, AAAI 2023). Settings that are left out have the paper's values.
method: {kind: crisscross}
picture: {backbone: r2plus1d, augment: [crisscross]}
sound: {backbone: resnet}
relaxation: mild
optimiser: {name: adam, lr: 2.0e-4, predictor_lr: 10, weight_decay: 1.0e-4}
train: {epochs: 100, windows_per_epoch: 10, largest_batch: 512}

sizes:
  small:
    method: {projector_width: 1024, predictor_width: 256}
    picture: {width: 32, size: 80, crop_area: [0.15, 1.0]}
    sound: {width: 32, mels: 64, hop: 320, augment: {frequency_masks: {size: 8}, time_masks: {size: 10}}}
    pipelines: {crisscross: {blur: {kernel: 7, sigma: [0.1, 1.4]}, cutout: {size: 14}}}
    optimiser: {lr: 3.0e-4}
    train: {largest_batch: 256, epochs: 100, step_range: [2000, 200000]}
    pack: {short_side: 160}
  tiny:
    method: {projector_width: 512, predictor_width: 256}
    picture: {width: 16, blocks: 1, frames: 2, fps: 4, size: 48, crop_area: [0.3, 1.0]}
    sound:
      width: 16
      blocks: 1
      mels: 40
      fft: 512
      hop: 512
      augment: {frequency_masks: {size: 5}, time_masks: {size: 6}}
    pipelines: {crisscross: {blur: {kernel: 3, sigma: [0.1, 0.8]}, cutout: {size: 9}}}
    optimiser: {lr: 5.0e-4, weight_decay: 0}  # at higher rates, so small a network loses most of its dimensions
    train: {largest_batch: 32, epochs: 20, step_range: [300, 1500]}
    pack: {short_side: 80, crf: 25}

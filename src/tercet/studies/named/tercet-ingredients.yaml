about: "The tercet recipe, with one ingredient taken out or added at a time."
rows:
  as shipped:
  no pairs across modalities: {set: {method: {synchronous: false, asynchronous: false}}}
  no still-or-motion: {set: {pipelines.tercet.still_or_motion: null}}
  no dropout, temperature 0.1: {set: {method: {dropout: 0, temperature: 0.1}}}
  plain ConvNets: {set: {picture.backbone: convnet, sound.backbone: convnet}}
  local crops: {set: {picture.local: {count: 2, size: 24}, sound.local: {count: 2}}}
  two pipelines: {set: {picture.augment: [tercet, rand], sound.more_augment: [{frequency_masks: {size: 5}, time_masks: {size: 6}}]}}

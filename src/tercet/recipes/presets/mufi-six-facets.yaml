# The paper's run. It expects the facets action, event, interaction and sport, and teachers or pictures for object and scene.
base: mufi
size: paper
method:
  no_flip: [interaction]
  clips: {sport: {count: 5, seconds: 5}}
  probe_videos: 50
train: {batch_size: 256}

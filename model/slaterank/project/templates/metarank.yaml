# Event files in Metarank's format. `init` drafts the features and tasks from their fields.
# Every key is described in slaterank's docs/params.md.

data:
  reader: metarank
  impressions:               # a file, a folder or a glob of events

features:                    # kinds: category, categories, number, text, vector, time
  user: {}
  item: {}
  context: {}

tasks:                       # `column` is the type of interaction
  click: {column: click, kind: binary}

split:
  by: time

model:
  method: sar_plus           # baseline, pfd, sar or sar_plus
  backbone: wide_deep        # fm, wide_deep, ncf, deepfm, dcn_v2, mmoe or ple
  slate_encoder: attention   # sum, lstm, attention or transformer
  embedding_dim: 16
  latent_dim: 16
  similarity_weight: 1.0     # the paper's lambda
  learning_rate: 0.0015
  epochs: 20                 # at most
  seed: 0
  rerank:
    enabled: false           # true also trains the evaluator that requests with slate_size need

tune:
  trials:                    # unset, the size of the log decides; 0 trains with the values as written

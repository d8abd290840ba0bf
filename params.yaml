# A simulated news feed. Every key is described in docs/params.md.

data:
  reader: news
  news:
    users: 4000
    seed: 0

features:                    # kinds: category, categories (a list), number
  user: {age_band: category, region: category, tenure_days: number}
  item: {category: category, publisher: category, tags: categories, length_words: number}
  context: {device: category, daypart: category}

tasks:                       # the first one decides early stopping and tuning
  click: {column: clicked, kind: binary}
  watch: {column: watch_s, kind: regression, given: click}

split:
  by: time                   # time, slate, row or column
  shares: [7, 1, 1]          # training, validation and test: of nine days, seven, one and one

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

# MovieLens-1M, by GroupLens Research: for research use, and not to be redistributed.
# Every key is described in slaterank's docs/params.md.

data:
  reader: movielens
  impressions:               # the folder ml-1m or its zip; left empty, it is downloaded
  slate_size: 20             # each user's ratings are cut into slates of this many

features:                    # kinds: category, categories, number, text, vector, time
  user: {gender: category, age: category, occupation: category, zip_region: category}
  item: {genres: categories, year: number}
  context: {}

tasks:                       # the first one decides early stopping and tuning
  like: {column: rating, kind: binary, threshold: 4}
  rating: {column: rating, kind: graded, score_weight: 0}

split:
  by: row                    # the paper's protocol; `time` is the test that matches serving

model:
  method: sar_plus           # baseline, pfd, sar or sar_plus
  backbone: ncf              # fm, wide_deep, ncf, deepfm, dcn_v2, mmoe or ple
  slate_encoder: attention   # sum, lstm, attention or transformer
  embedding_dim: 32
  latent_dim: 16
  hidden: [128, 64]
  similarity_weight: 1.0     # the paper's lambda
  slate_prediction_weight: 0.8
  listwise_weight: 0
  position_bias: false       # these slates were cut from ratings, and never shown
  learning_rate: 0.003
  id_learning_rate: 0.2
  embedding_l2: 0.04
  id_dropout: 0.01
  batch_size: 1638           # training rows; split by row, their slates hold 2,048
  patience: 1
  trains_through: train      # as in the paper, no held-out row is ever learnt from
  epochs: 20                 # at most
  seed: 0
  rerank:
    enabled: false           # true also trains the evaluator that requests with slate_size need

tune:
  trials:                    # unset, the size of the log decides; 0 trains with the values as written

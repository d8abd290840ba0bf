# `dvc repro` runs the stages that a change affects. See slaterank's docs/pipeline.md.
# `.slaterank/code/STAGE` is a link to the installed package, narrowed to what the stage imports.
# Large outputs are `cache: false`: they can be made again, so DVC keeps no second copy of them.

vars:
  - slaterank_format: 2  # `slaterank setup` raises it
  - stage: env PATH="$PATH:.slaterank/bin:$DVC_ROOT/.slaterank/bin" slaterank stage

stages:
  # Makes the links that other stages depend on. Never list one as an output: it leads to your files.
  links:
    cmd: ${stage} links
    params: [data]
    outs:
      - .slaterank/linked: {cache: false}

  # DVC hashes dependencies when a stage ends. With the data hashed here, before `ingest` reads it,
  # a row that arrives meanwhile reruns `ingest` next time.
  watch:
    cmd: ${stage} watch
    deps:
      - .slaterank/linked
      - .slaterank/inputs/impressions
      - .slaterank/inputs/users
      - .slaterank/inputs/items
      - .slaterank/inputs/events
      - .slaterank/inputs/feedback
    outs:
      - .slaterank/watched: {cache: false}

  ingest:
    cmd: ${stage} ingest
    params: [data, features, tasks, split]
    deps:
      - .slaterank/code/ingest
      - .slaterank/watched
    outs:
      - artifacts/ingest: {cache: false}

  validate:
    cmd: ${stage} validate
    params: [data, features, tasks, split]
    deps:
      - .slaterank/code/validate
      - artifacts/ingest
    outs:
      - artifacts/validate/checks.json
      - reports/checks.html

  features:
    cmd: ${stage} features
    params: [features, tasks, split]
    deps:
      - .slaterank/code/features
      - artifacts/ingest
      - artifacts/validate/checks.json
    outs:
      - artifacts/features: {cache: false}

  dataset:
    cmd: ${stage} dataset
    params: [features, tasks, split]
    deps:
      - .slaterank/code/dataset
      - artifacts/ingest
      - artifacts/features
      - feature_repo
    outs:
      - artifacts/dataset: {cache: false}

  tune:
    cmd: ${stage} tune
    params: [model, tune]
    deps:
      - .slaterank/code/tune
      - .slaterank/backbone
      - artifacts/dataset/encoded
    outs:
      - artifacts/tune/best.json
      - artifacts/tune/partners.json
      - artifacts/tune/trials.json
      - artifacts/tune/rivals.json  # the keys of `tune` that rerun `rivals`
      - artifacts/tune/fits: {cache: false}
      - artifacts/tune/study: {cache: false, persist: true}

  train:
    cmd: ${stage} train
    params: [model, features, tasks, split]
    deps:
      - .slaterank/code/train
      - .slaterank/backbone
      - artifacts/dataset/encoded
      - artifacts/tune/best.json
      - artifacts/tune/partners.json
    outs:
      - artifacts/train/model
      - artifacts/train/curve.json
      - artifacts/train/checkpoint: {cache: false}
      - artifacts/train/last: {cache: false, persist: true}

  rivals:
    cmd: ${stage} rivals
    params: [data, features, tasks, split]
    deps:
      - .slaterank/code/rivals
      - artifacts/ingest
      - artifacts/dataset/encoded
      - artifacts/tune/rivals.json
    outs:
      - artifacts/rivals: {cache: false}

  evaluate:
    cmd: ${stage} evaluate
    params: [data, features, tasks, split, model]
    deps:
      - .slaterank/code/evaluate
      - artifacts/ingest
      - artifacts/validate/checks.json
      - artifacts/dataset
      - artifacts/tune/best.json
      - artifacts/tune/trials.json
      - artifacts/train/model
      - artifacts/train/curve.json
      - artifacts/train/checkpoint
      - artifacts/rivals
    outs:
      - reports/metrics.json
      - reports/calibration.json
      - reports/report.html
      - reports/predictions.parquet: {cache: false}

  package:
    cmd: ${stage} package
    deps:
      - .slaterank/code/package
      - artifacts/train/model
      - handlers
    outs:
      - dist/slaterank.mar

metrics:
  - reports/metrics.json

plots:
  - learning curve:
      x: epoch
      y: {artifacts/train/curve.json: [train_loss, valid_loss]}
      y_label: loss
  - tuning:
      template: scatter
      x: number
      y: {artifacts/tune/trials.json: valid_score}
      x_label: trial
  - calibration:
      x: predicted
      y: {reports/calibration.json: observed}

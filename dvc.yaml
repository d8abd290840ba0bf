# `dvc repro` runs the stages that a change affects. See slaterank's docs/pipeline.md.
# Large outputs are `cache: false`: they can be made again, so DVC keeps no second copy of them.

vars:
  - stage: env PATH="$PATH:.slaterank/bin" slaterank stage
  - code: .slaterank/code # a link to the installed package

stages:
  ingest:
    cmd: ${stage} ingest
    params: [data, features, tasks, split]
    outs:
      - artifacts/ingest: {cache: false}
      # Links to what this stage reads. They are outputs because the stage makes them, and DVC
      # will not start without a dependency. A change behind one reruns the stage all the same.
      - .slaterank/inputs/impressions: &kept {cache: false, persist: true}
      - .slaterank/inputs/users: *kept
      - .slaterank/inputs/items: *kept
      - .slaterank/inputs/events: *kept
      - .slaterank/inputs/feedback: *kept
      - .slaterank/inputs/code: *kept

  validate:
    cmd: ${stage} validate
    params: [data, features, tasks, split]
    deps:
      - artifacts/ingest
    outs:
      - artifacts/validate/checks.json
      - reports/checks.html

  features:
    cmd: ${stage} features
    params: [features, tasks, split]
    deps:
      - artifacts/ingest
      - artifacts/validate/checks.json
      - feature_repo
    outs:
      - artifacts/features: {cache: false}

  dataset:
    cmd: ${stage} dataset
    params: [features, tasks]
    deps:
      - artifacts/ingest
      - artifacts/features
      - feature_repo
    outs:
      - artifacts/dataset: {cache: false}

  tune:
    cmd: ${stage} tune
    params: [model, tune]
    deps:
      - artifacts/dataset/encoded
    outs:
      - artifacts/tune/best.json
      - artifacts/tune/trials.json
      - artifacts/tune/study: *kept

  train:
    cmd: ${stage} train
    params: [model, tasks]
    deps:
      - artifacts/dataset/encoded
      - artifacts/tune/best.json
    outs:
      - artifacts/train/model
      - artifacts/train/curve.json
      - artifacts/train/checkpoint: {cache: false}
      - artifacts/train/last: *kept

  evaluate:
    cmd: ${stage} evaluate
    params: [data.reader, features, tasks, split, model]
    deps:
      - artifacts/ingest
      - artifacts/validate/checks.json
      - artifacts/dataset
      - artifacts/tune/trials.json
      - artifacts/train/model
      - artifacts/train/curve.json
      - artifacts/train/checkpoint
    outs:
      - reports/metrics.json
      - reports/calibration.json
      - reports/report.html
      - reports/predictions.parquet: {cache: false}

  package:
    cmd: ${stage} package
    deps:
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

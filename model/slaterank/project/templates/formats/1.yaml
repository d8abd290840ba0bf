dvc.yaml: |
  # `dvc repro` runs the stages that a change affects. See slaterank's docs/pipeline.md.
  # `.slaterank/code/STAGE` is a link to the installed package, narrowed to what the stage imports.
  # Large outputs are `cache: false`: they can be made again, so DVC keeps no second copy of them.

  vars:
    - stage: env PATH="$PATH:.slaterank/bin" slaterank stage

  stages:
    ingest:
      cmd: ${stage} ingest
      params: [data, features, tasks, split]
      outs:
        - artifacts/ingest: {cache: false}
        # Links to what this stage reads. They are outputs because the stage makes them, and DVC
        # will not start without a dependency. A change behind one reruns the stage all the same.
        - .slaterank/code/ingest: &kept {cache: false, persist: true}
        - .slaterank/inputs/impressions: *kept
        - .slaterank/inputs/users: *kept
        - .slaterank/inputs/items: *kept
        - .slaterank/inputs/events: *kept
        - .slaterank/inputs/feedback: *kept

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
        - artifacts/dataset/encoded
      outs:
        - artifacts/tune/best.json
        - artifacts/tune/trials.json
        - artifacts/tune/study: *kept

    train:
      cmd: ${stage} train
      params: [model, tasks]
      deps:
        - .slaterank/code/train
        - artifacts/dataset/encoded
        - artifacts/tune/best.json
      outs:
        - artifacts/train/model
        - artifacts/train/curve.json
        - artifacts/train/checkpoint: {cache: false}
        - artifacts/train/last: *kept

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
.gitignore: |
  __pycache__/
  .*_cache/
  .hypothesis/
  /.venv/
  /.slaterank/
  /artifacts/
  /dist/
  /dvc_plots/
  /feedback/
  /reports/
.dvcignore: |
  __pycache__/
  /.venv/
feature_repo/definitions.py: |
  """The Feast entities, views and services, built from `params.yaml`."""

  from pathlib import Path

  from slaterank.config import load_params
  from slaterank.features.feast_views import definitions

  # `feast apply` finds definitions among a module's globals.
  globals().update(definitions(load_params(Path(__file__).resolve().parents[1] / "params.yaml")))
feature_repo/feature_store.yaml: |
  project: slaterank
  provider: local
  registry: ../.slaterank/registry.db
  offline_store:
    type: slaterank.features.offline.AsofOfflineStore
  online_store:
    # Redis at $SLATERANK_REDIS_URL, else the one that `slaterank serve` runs for this project.
    type: slaterank.features.redis_store.UrlRedisOnlineStore
  entity_key_serialization_version: 3
handlers/config.properties: |
  # TorchServe's settings. `slaterank serve` uses these, on the ports that it is given.

  inference_address=http://127.0.0.1:8080
  management_address=http://127.0.0.1:8081
  metrics_address=http://127.0.0.1:8082
  grpc_inference_port=8083
  grpc_management_port=8084
  initial_worker_port=8086

  # Keys last a hundred years, not an hour. `slaterank token --rotate` replaces them.
  token_expiration_min=52560000

  # Deployments register archives from the model store. No URL is allowed.
  enable_model_api=true
  allowed_urls=none

  # The handler parses bodies itself, and refuses large ones with a message.
  decode_input_request=false
  max_request_size=33554432
  max_response_size=268435456
  job_queue_size=1000
  default_startup_timeout=900
  number_of_gpu=0

  metrics_mode=prometheus
  model_metrics_auto_detect=true
  disable_system_metrics=true

  # With a common pool of one, as on two cores, Java would start a thread for every request.
  vmargs=-Djava.util.concurrent.ForkJoinPool.common.parallelism=2 -XX:+UseSerialGC -Xmn16m -Dio.netty.leakDetection.level=disabled
handlers/handler.py: |
  """Translates between TorchServe and slaterank's workers. It travels in the archive."""

  from http import HTTPStatus
  from typing import Any


  class Handler:
      def initialize(self, context: Any) -> None:
          # Imported here, since TorchServe hides the cause when a handler's own import fails.
          from slaterank.deploy.workers import start_worker

          self.worker = start_worker(context)

      def handle(self, batch: list[dict[str, bytes]], context: Any) -> list[bytes]:
          """Each request gets its own status: an exception would fail the whole batch."""
          bodies = [request.get("body") for request in batch]
          responses = self.worker.respond(bodies, list(context.request_ids.values()))
          for index, (status, _) in enumerate(responses):
              context.set_response_content_type(index, "application/json")
              if status != 200:
                  context.set_response_status(status, HTTPStatus(status).phrase, index)
          return [body for _, body in responses]
handlers/log4j2.xml: |
  <?xml version="1.0" encoding="UTF-8"?>
  <!-- Warnings, errors and what the workers print. Nothing is written per request. -->
  <Configuration>
    <Appenders>
      <RollingFile name="file" fileName="torchserve.log" filePattern="torchserve.log.%i">
        <PatternLayout pattern="%d{ISO8601} %-5p %t %m%n"/>
        <SizeBasedTriggeringPolicy size="10 MB"/>
        <DefaultRolloverStrategy max="3"/>
      </RollingFile>
    </Appenders>
    <Loggers>
      <Logger name="MODEL_LOG" level="info"/>
      <Root level="warn">
        <AppenderRef ref="file"/>
      </Root>
    </Loggers>
  </Configuration>

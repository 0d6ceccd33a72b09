"""Prints the runs of an MLflow store as its own client reads them, as JSON by their names."""

import json
import sys

from mlflow import MlflowClient

client = MlflowClient(sys.argv[1])
runs = {}
for experiment in client.search_experiments():
    for run in client.search_runs([experiment.experiment_id]):
        history = {name: client.get_metric_history(run.info.run_id, name) for name in run.data.metrics}
        assert run.info.run_name not in runs
        runs[run.info.run_name] = {
            "experiment": experiment.name,
            "status": run.info.status,
            "params": run.data.params,
            "tags": run.data.tags,
            "metrics": {name: sorted([it.step, str(it.value)] for it in points) for name, points in history.items()},
        }
print(json.dumps(runs))

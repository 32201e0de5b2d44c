"""Reads a /metrics page with Prometheus's own parser, and prints its samples."""

import json
import sys

from prometheus_client.parser import text_string_to_metric_families

samples = {
    " ".join([sample.name, *sample.labels.values()]): sample.value
    for family in text_string_to_metric_families(sys.argv[1])
    for sample in family.samples
}
print(json.dumps(samples))

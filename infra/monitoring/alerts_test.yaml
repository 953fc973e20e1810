# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
group_eval_order: [paddock-servers, paddock-nodes, paddock-capacity]
tests:
  - name: one server stops, then the other
    interval: 1m
    input_series:
      - {series: 'up{job="paddock-server", instance="a"}', values: 0x40}
      - {series: 'up{job="paddock-server", instance="b"}', values: 1x20 0x20}
      - {series: 'up{job="other", instance="c"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 14m, alertname: PaddockProcessDown}
      - eval_time: 20m
        alertname: PaddockProcessDown
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock-server, instance: a}
            exp_annotations: {summary: paddock-server at a does not answer.}
      - {eval_time: 20m, alertname: PaddockNoServer}
      - eval_time: 24m
        alertname: PaddockNoServer
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No server answers.}

  - name: the database blinks, then fails, which is not blamed on the nodes
    interval: 1m
    input_series:
      - {series: 'paddock_dependency_up{dependency="database"}', values: 1 0 1 1 0x10}
      - {series: 'paddock_dependency_up{dependency="bucket"}', values: 1x14}
    alert_rule_test:
      - {eval_time: 2m, alertname: PaddockDependencyDown}
      - {eval_time: 8m, alertname: PaddockNoUsableNode}
      - eval_time: 8m
        alertname: PaddockDependencyDown
        exp_alerts:
          - exp_labels: {severity: critical, dependency: database}
            exp_annotations: {summary: A server cannot reach the database.}

  - name: requests fail, where probes and refusals do not count
    interval: 1m
    input_series:
      - {series: 'paddock_http_request_duration_seconds_count{route="GET /readyz", status="503"}', values: 0+600x60}
      - {series: 'paddock_http_request_duration_seconds_count{route="POST /v1/sandboxes", status="429"}', values: 0+90x60}
      - {series: 'paddock_http_request_duration_seconds_count{route="POST /v1/sandboxes", status="500"}', values: 0+1x20 30+10x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: PaddockRequestsFailing}
      - eval_time: 40m
        alertname: PaddockRequestsFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 10% of API requests get a 5xx.}

  - name: wakes fail among many creates, which become slow
    interval: 1m
    input_series:
      - {series: 'paddock_operation_duration_seconds_count{kind="create", state="succeeded"}', values: 0+100x60}
      - {series: 'paddock_operation_duration_seconds_count{kind="create", state="failed"}', values: 0+1x60}
      - {series: 'paddock_operation_duration_seconds_count{kind="wake", state="succeeded"}', values: 0+3x60}
      - {series: 'paddock_operation_duration_seconds_count{kind="wake", state="failed"}', values: 0+1x60}
      - {series: 'paddock_operation_duration_seconds_bucket{kind="create", state="succeeded", le="2.44140625"}', values: 0+95x30 2930+80x30}
      - {series: 'paddock_operation_duration_seconds_bucket{kind="create", state="succeeded", le="6.103515625"}', values: 0+100x60}
      - {series: 'paddock_operation_duration_seconds_bucket{kind="create", state="succeeded", le="+Inf"}', values: 0+100x60}
    alert_rule_test:
      - {eval_time: 10m, alertname: PaddockOperationsFailing}
      - eval_time: 20m
        alertname: PaddockOperationsFailing
        exp_alerts:
          - exp_labels: {severity: warning, kind: wake}
            exp_annotations: {summary: 25% of wake operations fail.}
      - {eval_time: 30m, alertname: PaddockCreatesSlow}
      - eval_time: 60m
        alertname: PaddockCreatesSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: One create in ten takes over 2.5 s.}

  - name: Stripe fails, and a certificate is not renewed
    interval: 1m
    input_series:
      - {series: 'paddock_stripe_tenants_failing{instance="a"}', values: 2x130}
      - {series: 'paddock_stripe_tenants_failing{instance="b"}', values: 2x130}
      # Seven days and an hour.
      - {series: paddock_node_certificate_expiry_timestamp_seconds, values: 608400x130}
    alert_rule_test:
      - {eval_time: 59m, alertname: PaddockStripeFailing}
      - eval_time: 61m
        alertname: PaddockStripeFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Tenants whose exchanges with Stripe fail: 2."}
      - {eval_time: 110m, alertname: PaddockCertificateExpiring}
      - eval_time: 125m
        alertname: PaddockCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A worker's certificate ends within 7 days.}

  - name: of two nodes, one falls silent and is lost, and then the other falls silent
    interval: 1m
    input_series:
      - {series: 'paddock_dependency_up{dependency="database"}', values: 1x30}
      - {series: 'paddock_node_silence_seconds{node="n1"}', values: 1+60x30}
      - {series: 'paddock_node_lost{node="n1"}', values: 0x9 1x20}
      - {series: 'paddock_node_open{node="n1"}', values: 1x9 0x20}
      - {series: 'paddock_node_disk_low{node="n1"}', values: 0x30}
      - {series: 'paddock_node_silence_seconds{node="n2"}', values: 1x19 61+60x10}
      - {series: 'paddock_node_lost{node="n2"}', values: 0x30}
      - {series: 'paddock_node_open{node="n2"}', values: 1x30}
      - {series: 'paddock_node_disk_low{node="n2"}', values: 0x30}
      - {series: 'paddock_worker_leased{instance="w2"}', values: 1x19 0x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: PaddockNodeSilent
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations: {summary: "n1 is silent, and its sandboxes are out of reach."}
      - {eval_time: 5m, alertname: PaddockMostNodesSilent}
      - {eval_time: 5m, alertname: PaddockNodeLost}
      - {eval_time: 15m, alertname: PaddockNodeSilent}
      - {eval_time: 15m, alertname: PaddockNoUsableNode}
      - {eval_time: 15m, alertname: PaddockWorkerUnleased}
      - eval_time: 15m
        alertname: PaddockNodeLost
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations: {summary: n1 is lost.}
      - eval_time: 25m
        alertname: PaddockMostNodesSilent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Most nodes are silent, so none is recovered without an operator."}
      - eval_time: 25m
        alertname: PaddockNoUsableNode
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No node can take a sandbox.}
      - eval_time: 25m
        alertname: PaddockWorkerUnleased
        exp_alerts:
          - exp_labels: {severity: warning, instance: w2}
            exp_annotations: {summary: "The worker at w2 has no lease, so its sandboxes have no egress."}

  - name: the empty node's volume fills, which leaves only the full node
    interval: 1m
    input_series:
      - {series: 'paddock_node_open{node="full"}', values: 1x40}
      - {series: 'paddock_node_silence_seconds{node="full"}', values: 1x40}
      - {series: 'paddock_node_disk_low{node="full"}', values: 0x40}
      - {series: 'paddock_node_memory_bytes{node="full"}', values: 100x40}
      - {series: 'paddock_node_memory_reserved_bytes{node="full", instance="a"}', values: 90x40}
      - {series: 'paddock_node_memory_reserved_bytes{node="full", instance="b"}', values: 90x40}
      - {series: 'paddock_node_disk_bytes{node="full"}', values: 100x40}
      - {series: 'paddock_node_disk_reserved_bytes{node="full"}', values: 95x40}
      - {series: 'paddock_node_open{node="empty"}', values: 1x40}
      - {series: 'paddock_node_lost{node="empty"}', values: 0x40}
      - {series: 'paddock_node_silence_seconds{node="empty"}', values: 1x40}
      - {series: 'paddock_node_disk_low{node="empty"}', values: 0x20 1x20}
      - {series: 'paddock_node_memory_bytes{node="empty"}', values: 100x40}
      - {series: 'paddock_node_memory_reserved_bytes{node="empty"}', values: 0x40}
      - {series: 'paddock_node_disk_bytes{node="empty"}', values: 100x40}
      - {series: 'paddock_node_disk_reserved_bytes{node="empty"}', values: 0x40}
      - {series: 'paddock_worker_volume_bytes{instance="w"}', values: 100x40}
      - {series: 'paddock_worker_volume_free_bytes{instance="w"}', values: 11x20 1x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: PaddockMemoryNearlyReserved}
      - {eval_time: 20m, alertname: PaddockDiskNearlyReserved}
      - {eval_time: 20m, alertname: PaddockVolumeFilling}
      - {eval_time: 20m, alertname: PaddockNodeDiskLow}
      - eval_time: 40m
        alertname: PaddockMemoryNearlyReserved
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 90% of the usable nodes' memory is reserved.}
      - eval_time: 40m
        alertname: PaddockDiskNearlyReserved
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 95% of the usable nodes' disk is reserved.}
      - eval_time: 40m
        alertname: PaddockVolumeFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: w}
            exp_annotations: {summary: The volume of the worker at w is over 90% full.}
      - eval_time: 40m
        alertname: PaddockNodeDiskLow
        exp_alerts:
          - exp_labels: {severity: critical, node: empty}
            exp_annotations: {summary: "empty refuses starts for lack of disk, and may pause sandboxes."}

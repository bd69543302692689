# For the Prometheus Operator and Grafana. Apply it beside config or config/ha.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ratline-system
labels:
  - pairs: {app.kubernetes.io/name: ratline}
resources: [monitor.yaml, alerts.yaml]
# Grafana's sidecar loads the ConfigMaps that have this label.
configMapGenerator:
  - name: ratline-dashboard
    files: [ratline.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}

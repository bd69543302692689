apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ratline
spec:
  groups:
    - name: ratline
      rules:
        - alert: RatlineHasNoLeader
          expr: absent(ratline_leader == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No ratline pod holds the Lease. Operators keep running, but none is upgraded or repaired.
        - alert: RatlineStepFailed
          expr: max by (extension) (ratline_extension_step_failed) == 1
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: A step of {{ $labels.extension }} passed its deadline or was rolled back. See its Progressing condition.
        - alert: RatlineExtensionStalled
          expr: max by (extension) (ratline_extension_stalled) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Extension {{ $labels.extension }} cannot go on until a person acts. See its Stalled condition.
        - alert: RatlineExtensionNotReady
          expr: max by (extension) (ratline_extension_ready) == 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Extension {{ $labels.extension }} has not reached its spec, or is unhealthy. See its Ready condition.
        - alert: RatlineRequirementsUnmet
          expr: max by (extension) (ratline_extension_requirements_unmet) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Extension {{ $labels.extension }} runs without something that it requires. See its RequirementsMet condition.
        - alert: RatlineUpgradeWaiting
          expr: max by (extension, reason) (ratline_extension_upgrade_waiting{reason=~"AwaitingApproval|NoPath"}) == 1
          for: 1d
          labels: {severity: info}
          annotations:
            summary: An upgrade of {{ $labels.extension }} waits ({{ $labels.reason }}). See its UpgradeAvailable condition.
        - alert: RatlineExtensionDeprecated
          expr: max by (extension) (ratline_extension_deprecated) == 1
          for: 1h
          labels: {severity: info}
          annotations:
            summary: The package, channel or version of {{ $labels.extension }} is deprecated. See its Deprecated condition.
        - alert: RatlineCatalogNotServing
          expr: max by (catalog) (ratline_catalog_serving) == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Catalog {{ $labels.catalog }} has no content, so the extensions that select it cannot upgrade. See its Progressing condition.
        - alert: RatlinePullsFailing
          expr: sum by (content) (increase(ratline_pulls_total{result="error"}[15m])) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Pulls of {{ $labels.content }} images keep failing. The Progressing conditions name the cause.
        - alert: RatlineReconcilesFailing
          expr: sum by (resource) (increase(ratline_reconciles_total{result="error"}[15m])) > 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: Reconciles of some {{ $labels.resource }} keep failing. The Progressing conditions name the cause.
        - alert: RatlineCatalogStale
          expr: time() - max by (catalog) (ratline_catalog_checked_timestamp_seconds) > 30 * 86400
          for: 1h
          labels: {severity: info}
          annotations:
            summary: Catalog {{ $labels.catalog }} was not checked for 30 days. It is not polled, or its polls fail.
        - alert: RatlineCertificateExpiring
          expr: min by (certificate, extension) (ratline_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
          for: 1h
          labels: {severity: critical}
          annotations:
            summary: The {{ $labels.certificate }} certificate {{ $labels.extension }} ends within 30 days; its renewal is overdue.

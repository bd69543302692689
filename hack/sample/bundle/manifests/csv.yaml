# A template: hack/lib/sample.sh and the tests fill in the version, the one before it, and the image.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: widget-operator.v@VERSION@
spec:
  version: "@VERSION@"
  installModes:
    - {type: AllNamespaces, supported: true}
  customresourcedefinitions:
    owned:
      - {name: widgets.example.com, kind: Widget, version: v1}
      - {name: gadgets.example.com, kind: Gadget, version: v1}
  webhookdefinitions:
    - type: ValidatingAdmissionWebhook
      generateName: validate.example.com
      deploymentName: widget-operator
      containerPort: 9443
      webhookPath: /validate
      admissionReviewVersions: [v1]
      sideEffects: None
      rules:
        - {apiGroups: [example.com], apiVersions: [v1], resources: [widgets], operations: [CREATE, UPDATE]}
    - type: ConversionWebhook
      generateName: convert.example.com
      deploymentName: widget-operator
      containerPort: 9443
      webhookPath: /convert
      admissionReviewVersions: [v1]
      sideEffects: None
      conversionCRDs: [widgets.example.com]
  install:
    strategy: deployment
    spec:
      permissions:
        - serviceAccountName: widget-operator
          rules:
            - {apiGroups: [example.com], resources: [widgets, widgets/status], verbs: [list, watch, patch]}
            - {apiGroups: [apps], resources: [deployments], verbs: [create, patch]}
            - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
      deployments:
        - name: widget-operator
          spec:
            selector:
              matchLabels: {app: widget-operator}
            template:
              metadata:
                labels: {app: widget-operator}
              spec:
                serviceAccountName: widget-operator
                containers:
                  - name: manager
                    image: "@IMAGE@"
                    args:
                      - --release=@VERSION@
                      - --previous=@PREVIOUS@
                      - --group=example.com
                      - --image=@IMAGE@
                      - --health=0.0.0.0:8081
                      - --webhooks=0.0.0.0:9443
                      - --certificates=/tmp/k8s-webhook-server/serving-certs
                    env:
                      - name: WATCH_NAMESPACE
                        valueFrom:
                          fieldRef: {fieldPath: "metadata.annotations['olm.targetNamespaces']"}
                    readinessProbe:
                      httpGet: {port: 8081}
                      periodSeconds: 2

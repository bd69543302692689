# Optional, for extensions that set spec.config.inline.operatorCondition. A cluster with OLM v0 has this CRD already.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [crd.yaml]

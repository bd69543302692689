apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: operatorconditions.operators.coreos.com
spec:
  group: operators.coreos.com
  scope: Namespaced
  names: {kind: OperatorCondition, listKind: OperatorConditionList, plural: operatorconditions, singular: operatorcondition}
  versions:
    - name: v2
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: Lets an operator hold back its own upgrade, with the condition Upgradeable=False.
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                conditions:
                  description: What the operator says of itself.
                  type: array
                  items: {type: object, required: [type, status], x-kubernetes-preserve-unknown-fields: true}
                overrides:
                  description: An administrator's conditions, each of which wins over the operator's of its type.
                  type: array
                  items: {type: object, required: [type, status], x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
    # Older operators write their conditions into the status, at this version.
    - name: v1
      served: true
      storage: false
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}

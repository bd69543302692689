---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustercatalogs.olm.operatorframework.io
spec:
  group: olm.operatorframework.io
  names:
    kind: ClusterCatalog
    plural: clustercatalogs
    singular: clustercatalog
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.lastUnpacked
      name: LastUnpacked
      type: date
    - jsonPath: .status.conditions[?(@.type=='Serving')].status
      name: Serving
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A File-Based Catalog that extensions are installed from.
        properties:
          spec:
            description: The catalog's image, and its rank among the others.
            properties:
              availabilityMode:
                default: Available
                description: "`Unavailable` drops the content and hides the catalog from extensions."
                enum:
                - Unavailable
                - Available
                type: string
              priority:
                default: 0
                description: When several catalogs can serve an extension, the highest priority wins.
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                type: integer
              source:
                description: Where the catalog comes from.
                properties:
                  image:
                    description: The image, and how often to look for a new one.
                    properties:
                      pollIntervalMinutes:
                        description: >-
                          How often to resolve the tag again. Absent, only on a change of spec, an error
                          or a restart.
                        format: int64
                        minimum: 1.0
                        type: integer
                      ref:
                        description: >-
                          A registry, a path, and a tag or a digest, such as
                          `quay.io/operatorhubio/catalog:latest`.
                        maxLength: 1000
                        type: string
                        x-kubernetes-validations:
                        - message: must start with a valid domain, such as quay.io
                          rule: self.matches(r'^[a-zA-Z0-9].*$')
                        - message: "a valid name is required: a path in lower case after the domain"
                          rule: self.matches(r'^[^/]+/(.*/)?[a-z0-9].*$')
                        - message: "must end with a digest or a tag: a tag has at most 127 word characters, dots and dashes; a digest has an algorithm and at least 32 hex digits"
                          rule: >-
                            self.matches(r'^([^@]*:\w[\w.-]{0,126}|.*@[A-Za-z][A-Za-z0-9]*([-_+.][A-Za-z][A-Za-z0-9]*)*:[0-9A-Fa-f]{32,})$')
                    required:
                    - ref
                    type: object
                    x-kubernetes-validations:
                    - message: cannot specify pollIntervalMinutes while using digest-based image
                      rule: "!self.ref.contains('@') || !has(self.pollIntervalMinutes)"
                  type:
                    description: Always `Image`.
                    enum:
                    - Image
                    type: string
                required:
                - type
                type: object
                x-kubernetes-validations:
                - message: image is required when source type is Image
                  rule: has(self.image)
            required:
            - source
            type: object
          status:
            description: The content that is being served.
            properties:
              conditions:
                description: "`Serving` and `Progressing`."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lastUnpacked:
                description: When that image was unpacked.
                format: date-time
                type: string
              resolvedSource:
                description: The image that is being served.
                properties:
                  image:
                    description: The image.
                    properties:
                      ref:
                        description: Its reference, by digest.
                        type: string
                    required:
                    - ref
                    type: object
                  type:
                    description: Always `Image`.
                    enum:
                    - Image
                    type: string
                required:
                - image
                - type
                type: object
              urls:
                description: Where to read the content.
                properties:
                  base:
                    description: Append `/api/v1/all` for every object, or `/api/v1/metas` to filter them.
                    type: string
                required:
                - base
                type: object
            type: object
        required:
        - spec
        title: ClusterCatalog
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterextensions.olm.operatorframework.io
spec:
  group: olm.operatorframework.io
  names:
    kind: ClusterExtension
    plural: clusterextensions
    singular: clusterextension
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.install.bundle.name
      name: Installed Bundle
      type: string
    - jsonPath: .status.install.bundle.version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=='Installed')].status
      name: Installed
      type: string
    - jsonPath: .status.conditions[?(@.type=='Progressing')].status
      name: Progressing
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='UpgradeAvailable')].reason
      name: Upgrade
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: An operator that ratline installs from a catalog and keeps upgraded.
        properties:
          spec:
            description: The operator to install, and how to upgrade and remove it.
            properties:
              config:
                description: The namespace to watch, and changes to the operator's Deployments.
                properties:
                  configType:
                    description: Always `Inline`.
                    enum:
                    - Inline
                    type: string
                  inline:
                    description: "`watchNamespace`, `deploymentConfig`, `patches` and other settings. ratline checks them against the bundle."
                    minProperties: 1
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - configType
                type: object
                x-kubernetes-validations:
                - message: inline is required when configType is Inline
                  rule: has(self.inline)
              install:
                description: Checks that run before each step.
                properties:
                  allowSubjects:
                    description: |-
                      The users, groups and accounts of other namespaces to whom the bundle's bindings may give powerful rights. Any
                      other is left out of such a binding.
                    items:
                      properties:
                        kind:
                          description: "`User`, `Group` or `ServiceAccount`."
                          enum:
                          - User
                          - Group
                          - ServiceAccount
                          type: string
                        name:
                          description: Its name, as the binding has it.
                          maxLength: 1024
                          minLength: 1
                          type: string
                        namespace:
                          description: The namespace of a ServiceAccount.
                          maxLength: 253
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    maxItems: 256
                    type: array
                  preflight:
                    description: Checks that run before anything is written.
                    properties:
                      crdUpgradeSafety:
                        description: Whether a change to a CRD would hurt the objects in this cluster.
                        properties:
                          enforcement:
                            default: Strict
                            description: |-
                              `Strict` refuses a step that would hurt live objects. `None` refuses only what the API server would: a change
                              of scope, or dropping a stored version.
                            enum:
                            - None
                            - Strict
                            type: string
                          waive:
                            description: Findings to excuse.
                            items:
                              properties:
                                crd:
                                  description: The CRD's name.
                                  minLength: 1
                                  type: string
                                path:
                                  description: Findings at or under this path are excused, such as `.spec.legacy`.
                                  minLength: 1
                                  type: string
                                version:
                                  description: >-
                                    The waiver holds only for the step to this version. Absent, it holds for every
                                    step.
                                  maxLength: 256
                                  pattern: >-
                                    ^(0|[1-9][0-9]*)([.](0|[1-9][0-9]*)){2}(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)([.](0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?([+][0-9A-Za-z-]+([.][0-9A-Za-z-]+)*)?$
                                  type: string
                              required:
                              - crd
                              - path
                              type: object
                            type: array
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: at least one of [crdUpgradeSafety] are required when preflight is specified
                      rule: has(self.crdUpgradeSafety)
                  takeOver:
                    description: |-
                      In a step to an exact version, adopt the existing `CRDs`, or `All` existing objects, that no other extension
                      holds.
                    enum:
                    - CRDs
                    - All
                    - null
                    type: string
                type: object
                x-kubernetes-validations:
                - message: >-
                    at least one of [preflight] are required when install is specified, unless
                    takeOver or allowSubjects is set
                  rule: has(self.preflight) || has(self.takeOver) || has(self.allowSubjects)
              namespace:
                description: >-
                  The namespace that the operator runs in. It must exist; ratline never creates
                  it.
                maxLength: 63
                type: string
                x-kubernetes-validations:
                - message: namespace is immutable
                  rule: self == oldSelf
                - message: namespace must be a valid DNS1123 label
                  rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
              paused:
                description: >-
                  Change and repair nothing. ratline still reports, renews certificates and
                  uninstalls.
                type: boolean
              progressDeadlineMinutes:
                description: >-
                  A step that is not healthy after this long has failed. Absent, only the
                  Deployments' own deadlines count.
                format: int32
                maximum: 720.0
                minimum: 10.0
                type: integer
              serviceAccount:
                description: >-
                  A ServiceAccount in that namespace whose rights bound the install. Without one,
                  ratline uses its own.
                properties:
                  name:
                    description: The account's name. It can be removed, but not changed.
                    maxLength: 253
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: name is immutable
                      rule: self == oldSelf
                    - message: name must be a valid DNS1123 subdomain
                      rule: >-
                        self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                required:
                - name
                type: object
              source:
                description: Where the operator comes from.
                properties:
                  catalog:
                    description: The package, and which of its bundles may be installed.
                    properties:
                      channels:
                        description: >-
                          The channels to install and upgrade from. Absent, all of them, but an upgrade
                          aims for the default channel.
                        items:
                          minLength: 1
                          type: string
                        maxItems: 256
                        type: array
                      digests:
                        additionalProperties:
                          pattern: ^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$
                          type: string
                        description: >-
                          By version, the digest of its bundle's image. A step to such a version pulls
                          that digest, whatever the tag says.
                        maxProperties: 1000
                        type: object
                      packageName:
                        description: The package to install.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: packageName is immutable
                          rule: self == oldSelf
                        - message: packageName must be a valid DNS1123 subdomain
                          rule: >-
                            self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      selector:
                        description: The ClusterCatalogs to look in, by label. Absent, all of them.
                        properties:
                          matchExpressions:
                            description: >-
                              matchExpressions is a list of label selector requirements. The requirements are
                              ANDed.
                            items:
                              description: >-
                                A label selector requirement is a selector that contains values, a key, and an
                                operator that relates the key and values.
                              properties:
                                key:
                                  description: key is the label key that the selector applies to.
                                  type: string
                                operator:
                                  description: >-
                                    operator represents a key's relationship to a set of values. Valid operators
                                    are In, NotIn, Exists and DoesNotExist.
                                  type: string
                                values:
                                  description: >-
                                    values is an array of string values. If the operator is In or NotIn, the values
                                    array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                    array must be empty. This array is replaced during a strategic merge patch.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: >-
                              matchLabels is a map of {key,value} pairs. A single {key,value} in the
                              matchLabels map is equivalent to an element of matchExpressions, whose key field is
                              "key", the operator is "In", and the values array contains only "value". The
                              requirements are ANDed.
                            type: object
                        type: object
                      upgradeConstraintPolicy:
                        default: CatalogProvided
                        description: |-
                          `CatalogProvided` follows the catalog's upgrade edges. `SelfCertified` goes straight to the best bundle in
                          range, even a lower one.
                        enum:
                        - CatalogProvided
                        - SelfCertified
                        type: string
                      version:
                        description: A version, such as `1.2.3`, or a range, such as `>=1.2 <2`. Absent, any version.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: invalid version expression
                          rule: >-
                            self.matches(r'^\s*(!=|[<>]=?|=[<>]?|~>?|\^)?\s*v?(0|[1-9][0-9]*|[xX*])([.](0|[1-9][0-9]*|[xX]))?([.](0|[1-9][0-9]*|[xX*]))?(-[0-9A-Za-z-]+([.][0-9A-Za-z-]+)*)?([+][0-9A-Za-z-]+([.][0-9A-Za-z-]+)*)?\s*((\s|,|[|][|])\s*(!=|[<>]=?|=[<>]?|~>?|\^)?\s*v?(0|[1-9][0-9]*|[xX])([.](0|[1-9][0-9]*|[xX*]))?([.](0|[1-9][0-9]*|[xX]))?(-[0-9A-Za-z-]+([.][0-9A-Za-z-]+)*)?([+][0-9A-Za-z-]+([.][0-9A-Za-z-]+)*)?\s*)*$')
                    required:
                    - packageName
                    type: object
                  sourceType:
                    description: Always `Catalog`.
                    enum:
                    - Catalog
                    type: string
                required:
                - sourceType
                type: object
                x-kubernetes-validations:
                - message: catalog is required when sourceType is Catalog
                  rule: has(self.catalog)
              uninstall:
                description: What deleting this extension removes.
                properties:
                  policy:
                    default: KeepData
                    description: |-
                      `KeepData` removes the operator but keeps each CRD that has objects. `DeleteAll` deletes those objects too.
                      `Orphan` removes nothing.
                    enum:
                    - KeepData
                    - DeleteAll
                    - Orphan
                    type: string
                type: object
              upgrade:
                description: When to upgrade, and what to do when a step fails.
                properties:
                  allowDowngradeTo:
                    description: >-
                      If `version` allows this version and rules out the running one, go straight
                      down to it. It permits no other jump.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: allowDowngradeTo must be an exact version, such as 1.2.3
                      rule: >-
                        self.matches(r'^(0|[1-9][0-9]*)([.](0|[1-9][0-9]*)){2}(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)([.](0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?([+][0-9A-Za-z-]+([.][0-9A-Za-z-]+)*)?$')
                  approval:
                    default: Automatic
                    description: "`Manual` approves no upgrade while there is no `approvedVersion`."
                    enum:
                    - Automatic
                    - Manual
                    type: string
                  approvedVersion:
                    description: |-
                      No hop goes above this version, whatever `approval` is. A first install that is pinned to an exact version
                      needs no approval.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: approvedVersion must be an exact version, such as 1.2.3
                      rule: >-
                        self.matches(r'^(0|[1-9][0-9]*)([.](0|[1-9][0-9]*)){2}(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)([.](0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?([+][0-9A-Za-z-]+([.][0-9A-Za-z-]+)*)?$')
                  hooks:
                    description: Jobs to run around each hop.
                    properties:
                      after:
                        description: >-
                          A CronJob in `spec.namespace`. A Job from its template must complete before
                          each hop ends.
                        maxLength: 52
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: after must be a valid DNS1123 subdomain
                          rule: >-
                            self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      before:
                        description: >-
                          A CronJob in `spec.namespace`. A Job from its template must complete before
                          each hop begins.
                        maxLength: 52
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: before must be a valid DNS1123 subdomain
                          rule: >-
                            self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                    type: object
                  onFailure:
                    default: Hold
                    description: |-
                      When a step fails, `Hold` waits for health, `Rollback` puts the installed bundle back, and `Continue` goes on
                      to the next hop if there is one.
                    enum:
                    - Hold
                    - Rollback
                    - Continue
                    type: string
                  operands:
                    description: |-
                      The operator's objects that must be ready again before a step ends, if they were when it began. Absent, the
                      objects of all the bundle's kinds hold back the next hop up, by their condition `Ready`. An empty list judges none.
                    items:
                      properties:
                        kind:
                          description: A kind that the bundle defines.
                          maxLength: 253
                          minLength: 1
                          type: string
                        ready:
                          description: >-
                            A CEL expression on `self` that is true of a ready object. Absent, its
                            condition `Ready` must be `True`.
                          maxLength: 4096
                          type: string
                      required:
                      - kind
                      type: object
                    maxItems: 64
                    type: array
                  settleSeconds:
                    default: 0
                    description: How long a hop must stay healthy before the next one starts.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 0.0
                    type: integer
                  windows:
                    description: If there are any, a hop begins only inside one of them.
                    items:
                      properties:
                        durationMinutes:
                          description: How long it stays open.
                          format: int32
                          maximum: 2147483647.0
                          minimum: 1.0
                          type: integer
                        schedule:
                          description: When it opens, as in a CronJob, such as `0 2 * * SAT`.
                          maxLength: 256
                          type: string
                        timeZone:
                          description: The schedule's time zone, such as `Europe/Berlin`. Absent, UTC.
                          maxLength: 256
                          type: string
                      required:
                      - durationMinutes
                      - schedule
                      type: object
                    maxItems: 64
                    type: array
                type: object
            required:
            - namespace
            - source
            type: object
          status:
            default:
              observedGeneration: -1
            description: What is installed, where it is going, and why it is not there yet.
            properties:
              conditions:
                description: |-
                  `Ready`, `Installed`, `Progressing`, `Available`, `UpgradeAvailable`, `RequirementsMet`, and four on deprecation.
                  `Stalled` is there only while a person is needed.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              install:
                description: The bundle that the release record names as installed.
                properties:
                  bundle:
                    description: The installed bundle.
                    properties:
                      name:
                        description: The bundle's name in its catalog.
                        type: string
                      version:
                        description: Its version, with any release as build metadata.
                        type: string
                    required:
                    - name
                    - version
                    type: object
                  image:
                    description: Its image, by digest.
                    type: string
                  watchNamespace:
                    description: The namespace that the operator watches; empty for all.
                    type: string
                required:
                - bundle
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              upgrade:
                description: The hops that are still to be taken.
                properties:
                  hops:
                    description: How many hops are left.
                    format: int32
                    type: integer
                  path:
                    description: The first 20 of them.
                    items:
                      properties:
                        name:
                          description: The bundle's name in its catalog.
                          type: string
                        version:
                          description: Its version, with any release as build metadata.
                          type: string
                      required:
                      - name
                      - version
                      type: object
                    type: array
                  target:
                    description: The bundle at the end of the path.
                    properties:
                      name:
                        description: The bundle's name in its catalog.
                        type: string
                      version:
                        description: Its version, with any release as build metadata.
                        type: string
                    required:
                    - name
                    - version
                    type: object
                required:
                - hops
                - path
                - target
                type: object
              waysOut:
                description: "While it is stuck or waits: edits of which any one would let it go on or come to rest."
                items:
                  properties:
                    patch:
                      description: >-
                        A JSON merge patch for this resource. It is text, because the API server would
                        drop its nulls.
                      type: string
                    to:
                      description: What the edit does, such as `approve it`.
                      type: string
                  required:
                  - patch
                  - to
                  type: object
                type: array
            type: object
        required:
        - spec
        title: ClusterExtension
        type: object
        x-kubernetes-validations:
        - message: the name must have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}

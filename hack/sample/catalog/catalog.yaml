# The catalog of the README and the tutorial. hack/tutorial pushes its bundles, and puts its own registry in the images' names.
schema: olm.package
name: widget-operator
defaultChannel: stable
---
schema: olm.channel
package: widget-operator
name: stable
entries:
  - {name: widget-operator.v1.0.0}
  - {name: widget-operator.v1.1.0, replaces: widget-operator.v1.0.0}
  - {name: widget-operator.v1.2.0, replaces: widget-operator.v1.1.0}
  - {name: widget-operator.v2.0.0, replaces: widget-operator.v1.2.0}
---
schema: olm.bundle
package: widget-operator
name: widget-operator.v1.0.0
image: registry.example/sample/bundle:1.0.0
properties:
  - {type: olm.package, value: {packageName: widget-operator, version: 1.0.0}}
  - {type: olm.csv.metadata, value: {installModes: [{type: AllNamespaces, supported: true}]}}
---
schema: olm.bundle
package: widget-operator
name: widget-operator.v1.1.0
image: registry.example/sample/bundle:1.1.0
properties:
  - {type: olm.package, value: {packageName: widget-operator, version: 1.1.0}}
  - {type: olm.csv.metadata, value: {installModes: [{type: AllNamespaces, supported: true}]}}
---
schema: olm.bundle
package: widget-operator
name: widget-operator.v1.2.0
image: registry.example/sample/bundle:1.2.0
properties:
  - {type: olm.package, value: {packageName: widget-operator, version: 1.2.0}}
  - {type: olm.csv.metadata, value: {installModes: [{type: AllNamespaces, supported: true}]}}
---
schema: olm.bundle
package: widget-operator
name: widget-operator.v2.0.0
image: registry.example/sample/bundle:2.0.0
properties:
  - {type: olm.package, value: {packageName: widget-operator, version: 2.0.0}}
  - {type: olm.csv.metadata, value: {installModes: [{type: AllNamespaces, supported: true}]}}

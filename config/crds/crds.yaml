apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: syncs.espalier.dev
spec:
  group: espalier.dev
  names:
    kind: Sync
    plural: syncs
    singular: sync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.health
      name: Health
      type: string
    - jsonPath: .status.revision
      name: Revision
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .status.resourceCount
      name: Objects
      priority: 1
      type: integer
    - jsonPath: .spec.class
      name: Class
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Sync keeps objects of a cluster equal to a Git repository.
        properties:
          apiVersion:
            description: The API group and version.
            type: string
          kind:
            description: The kind.
            type: string
          metadata:
            type: object
          spec:
            description: What to sync, from where, and how.
            properties:
              adopt:
                description: Take objects over from another deployer or Sync.
                type: boolean
              allowUnsetVariables:
                description: Read a variable that is not set as empty, as Flux did before 2.9, and do not fail. Children inherit it.
                type: boolean
              apply:
                description: "When to write: `always` (the default); `onChange` of the manifests, which leaves drift; or `onRequest` by `espalier reconcile`."
                enum:
                - always
                - onChange
                - onRequest
                type: string
              class:
                description: Which agent serves this Sync. Changing it deletes nothing.
                type: string
              cluster:
                description: "The cluster to sync to. Default: the agent's own."
                properties:
                  context:
                    description: A context of the agent's kubeconfig.
                    type: string
                  key:
                    description: The key of that Secret, if it is none of those.
                    type: string
                  secretRef:
                    description: A Secret in the Sync's namespace with a kubeconfig under `kubeconfig`, `value` or `value.yaml`.
                    properties:
                      name:
                        description: The name of the object.
                        type: string
                    required:
                    - name
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set context or secretRef, not both
                  rule: "!(has(self.context) && has(self.secretRef))"
              continueOnError:
                description: Apply the other objects when some are rejected. Nothing is pruned either way.
                type: boolean
              createNamespace:
                description: Create defaultNamespace if it is absent. It is never deleted.
                type: boolean
              decryption:
                description: How to decrypt SOPS files.
                properties:
                  credentials:
                    description: |-
                      age identities under `*.agekey`, PGP keys under `*.asc`, and logins for Vault and KMS under Flux's key names.
                      May be left out where the agent's own cloud identity decrypts.
                    properties:
                      dir:
                        description: A local folder with a file for each key.
                        type: string
                      secretRef:
                        description: A Secret in the Sync's namespace.
                        properties:
                          name:
                            description: The name of the object.
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of dir and secretRef
                      rule: has(self.dir) != has(self.secretRef)
                type: object
              defaultNamespace:
                description: "The namespace of objects that name none. Default: the Sync's own."
                type: string
              deletePersistentVolumeClaims:
                description: Delete a StatefulSet's claims along with it, and do not hold the deletion of claims.
                type: boolean
              dependsOn:
                description: Syncs that must be applied and healthy first.
                items:
                  properties:
                    healthy:
                      description: "With false, wait only until it is applied. Default: true."
                      type: boolean
                    name:
                      description: The name of the other Sync.
                      type: string
                    namespace:
                      description: "Its namespace. Default: this Sync's."
                      type: string
                  required:
                  - name
                  type: object
                type: array
              equivalences:
                description: Lists of kinds that count as one, so that moving an object between them prunes nothing.
                items:
                  items:
                    properties:
                      group:
                        description: The API group; empty for the core group.
                        type: string
                      kind:
                        description: The kind, such as `Deployment`.
                        type: string
                    required:
                    - kind
                    type: object
                  type: array
                type: array
              expand:
                description: Run the Syncs, Flux and Argo CD documents of the source as children, and do not apply them.
                type: boolean
              forceOverwriteAnnotations:
                description: Remove annotations that are not in the source.
                type: boolean
              forceOverwriteLabels:
                description: Remove labels that are not in the source.
                type: boolean
              healthChecks:
                description: "Without wait: fail the pass unless these objects, the Sync's own or others, become healthy."
                items:
                  properties:
                    group:
                      description: The API group; empty for the core group.
                      type: string
                    kind:
                      description: The object's kind.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: "Its namespace. Default: defaultNamespace."
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              healthRules:
                description: CEL expressions that override the built-in health rules.
                items:
                  properties:
                    degraded:
                      description: True when it has failed. Tested first.
                      type: string
                    group:
                      description: The API group; empty for the core group.
                      type: string
                    healthy:
                      description: True when the object is healthy.
                      type: string
                    kind:
                      description: The kind that the rule judges.
                      type: string
                  required:
                  - kind
                  - healthy
                  type: object
                type: array
              helm:
                description: How to render Helm charts.
                properties:
                  apiVersions:
                    description: The APIs that templates see, in place of the cluster's.
                    items:
                      type: string
                    type: array
                  chart:
                    description: A chart from a chart repository, in place of one in the source.
                    properties:
                      credentials:
                        description: "`username`, `password` and `ca.crt` for the repository, or `.dockerconfigjson` for a registry."
                        properties:
                          dir:
                            description: A local folder with a file for each key.
                            type: string
                          secretRef:
                            description: A Secret in the Sync's namespace.
                            properties:
                              name:
                                description: The name of the object.
                                type: string
                            required:
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of dir and secretRef
                          rule: has(self.dir) != has(self.secretRef)
                      name:
                        description: The chart's name.
                        type: string
                      repo:
                        description: An `https://`, `http://` or `oci://` chart repository.
                        type: string
                      verify:
                        description: Use a chart from a registry only if it has a trusted cosign signature.
                        properties:
                          allowedSigners:
                            description: SSH keys under `allowed_signers`, and OpenPGP keys under `*.asc`. For a registry, cosign keys under `*.pub`.
                            properties:
                              dir:
                                description: A local folder with a file for each key.
                                type: string
                              secretRef:
                                description: A Secret in the Sync's namespace.
                                properties:
                                  name:
                                    description: The name of the object.
                                    type: string
                                required:
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of dir and secretRef
                              rule: has(self.dir) != has(self.secretRef)
                        required:
                        - allowedSigners
                        type: object
                      version:
                        description: The chart's version, or a range. In a registry, also any tag or a digest.
                        type: string
                    required:
                    - repo
                    - name
                    - version
                    type: object
                  crds:
                    description: "What to do with the chart's crds/: `upgrade` (the default), `create` only those that are absent, or `skip`."
                    enum:
                    - upgrade
                    - create
                    - skip
                    type: string
                  crdsOnInstall:
                    description: "The same for an install. Default: as crds says."
                    enum:
                    - upgrade
                    - create
                    - skip
                    - null
                    type: string
                  ignoreMissingValuesFiles:
                    description: Go on without those valuesFiles that do not exist.
                    type: boolean
                  keepFromOverlay:
                    description: "What spec.kustomize leaves as the chart renders it: `crds` or `hooks`."
                    items:
                      enum:
                      - crds
                      - hooks
                      type: string
                    type: array
                  kubeVersion:
                    description: The Kubernetes version that templates see, in place of the cluster's.
                    type: string
                  namespace:
                    description: "The namespace that templates see. Default: defaultNamespace."
                    type: string
                  parameters:
                    description: Single values, which win over all others.
                    items:
                      properties:
                        file:
                          description: Take the value from this file, named as in valuesFiles, as `helm --set-file` does.
                          type: string
                        forceString:
                          description: Take the value as text, as `helm --set-string` does.
                          type: boolean
                        name:
                          description: The value's path, as for `helm --set`.
                          type: string
                        value:
                          description: The value, as for `helm --set`.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  releaseName:
                    description: "The release name that templates see. Default: the Sync's name."
                    type: string
                  runTests:
                    description: Run the chart's tests as the last hooks of an install or upgrade.
                    type: boolean
                  skipHooks:
                    description: "Run no hook of the chart at these: `install`, `upgrade`, `rollback` or `delete`."
                    items:
                      enum:
                      - install
                      - upgrade
                      - rollback
                      - delete
                      type: string
                    type: array
                  skipSchemaValidation:
                    description: Do not check the values against the chart's schema.
                    type: boolean
                  storageNamespace:
                    description: "Where Helm has stored the release that is to be adopted. Default: defaultNamespace."
                    type: string
                  upgradeOn:
                    description: "Which changes to the chart start an upgrade: any `change` (the default), or only a new `version`."
                    enum:
                    - change
                    - version
                    type: string
                  values:
                    description: Inline values, which win over valuesFrom.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  valuesFiles:
                    description: Values files, relative to the source's path, or `$chart/PATH` in helm.chart. Later ones win.
                    items:
                      type: string
                    type: array
                  valuesFilesReplaceDefaults:
                    description: Use the valuesFiles in place of the chart's values.yaml, and not over it.
                    type: boolean
                  valuesFrom:
                    description: Values from Secrets and ConfigMaps, which win over valuesFiles.
                    items:
                      description: A Secret or ConfigMap in the Sync's namespace.
                      properties:
                        configMapRef:
                          description: Read this ConfigMap.
                          properties:
                            name:
                              description: The name of the object.
                              type: string
                          required:
                          - name
                          type: object
                        key:
                          description: "The key to read. Default: `values.yaml` for Helm values, and every key for variables."
                          type: string
                        literal:
                          description: "With targetPath: take the value as text, whatever it holds."
                          type: boolean
                        optional:
                          description: Go on without it if it does not exist.
                          type: boolean
                        secretRef:
                          description: Read this Secret.
                          properties:
                            name:
                              description: The name of the object.
                              type: string
                          required:
                          - name
                          type: object
                        targetPath:
                          description: "For Helm values: the key holds one value, which is set at this path, as by `helm --set`."
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of configMapRef and secretRef
                        rule: has(self.configMapRef) != has(self.secretRef)
                    type: array
                  versionSuffix:
                    description: Build metadata for the chart's version. Between dots, `digest` and `commit` stand for their first 12 digits.
                    type: string
                type: object
              ignoreFields:
                description: Fields that keep their live value once the object exists.
                items:
                  properties:
                    group:
                      description: Only objects of this API group.
                      type: string
                    kind:
                      description: Only objects of this kind.
                      type: string
                    managers:
                      description: Field managers, whose fields all keep their live values.
                      items:
                        type: string
                      type: array
                    name:
                      description: Only objects of this name.
                      type: string
                    namespace:
                      description: Only objects in this namespace.
                      type: string
                    onlyDrift:
                      description: "Ignore only drift: the fields are written whenever the object's manifest changes."
                      type: boolean
                    paths:
                      description: |-
                        JSON pointers, such as `/spec/replicas`. `*` stands for every item of a list, and `[name=proxy]` for those
                        with that text in that field.
                      items:
                        type: string
                      type: array
                  type: object
                type: array
              injectLabels:
                additionalProperties:
                  type: string
                description: Labels added to every object, pod template and claim template.
                type: object
              interval:
                description: "How often to look for a new revision. Default: 30s."
                pattern: ^([0-9]+(\.[0-9]+)? ?[a-z]+ ?)+$
                type: string
              keepObjects:
                description: "Leave the objects running when the Sync is deleted. Default: true if prune is false. Once true, only an explicit false undoes it."
                type: boolean
              kustomize:
                description: Changes that kustomize makes to all that the source renders, as in a Flux Kustomization.
                properties:
                  apiVersions:
                    description: The APIs that the charts of helmCharts see.
                    items:
                      type: string
                    type: array
                  commonAnnotations:
                    additionalProperties:
                      type: string
                    description: Annotations for every object and pod template.
                    type: object
                  commonLabels:
                    additionalProperties:
                      type: string
                    description: Labels for every object, selector and pod template.
                    type: object
                  commonMetadata:
                    description: Labels and annotations for every object. Selectors and pod templates do not get them.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations to set.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels to set.
                        type: object
                    type: object
                  components:
                    description: Folders of kustomize components, relative to the source's path.
                    items:
                      type: string
                    type: array
                  ignoreMissingComponents:
                    description: Go on without those components that do not exist.
                    type: boolean
                  images:
                    description: New names, tags or digests for container images.
                    items:
                      properties:
                        digest:
                          description: The digest to use in place of a tag.
                          type: string
                        name:
                          description: The image to change, without its tag.
                          type: string
                        newName:
                          description: The name to use instead.
                          type: string
                        newTag:
                          description: The tag to use instead.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  kubeVersion:
                    description: The Kubernetes version that the charts of helmCharts see.
                    type: string
                  labelIncludeTemplates:
                    description: Under labelWithoutSelector, still put commonLabels in pod templates.
                    type: boolean
                  labelWithoutSelector:
                    description: Keep commonLabels out of selectors and pod templates.
                    type: boolean
                  namePrefix:
                    description: Put before every object's name.
                    type: string
                  nameSuffix:
                    description: Put after every object's name.
                    type: string
                  namespace:
                    description: Move every namespaced object to this namespace.
                    type: string
                  patches:
                    description: Strategic merge or JSON patches, applied in order.
                    items:
                      properties:
                        allowKindChange:
                          description: Let a strategic merge patch change the kind of its target.
                          type: boolean
                        allowNameChange:
                          description: Let a strategic merge patch change the name of its target.
                          type: boolean
                        file:
                          description: A file that holds the patch, relative to the source's path, in place of patch.
                          type: string
                        patch:
                          description: The patch, as YAML or JSON.
                          type: string
                        target:
                          description: "The objects to patch. Default: the one that a strategic merge patch names."
                          properties:
                            annotationSelector:
                              description: Only objects whose annotations match this selector.
                              type: string
                            group:
                              description: Only objects of this API group.
                              type: string
                            kind:
                              description: Only objects of this kind.
                              type: string
                            labelSelector:
                              description: Only objects whose labels match this selector.
                              type: string
                            name:
                              description: Only objects whose name matches this regular expression.
                              type: string
                            namespace:
                              description: Only objects in a namespace that matches this regular expression.
                              type: string
                            version:
                              description: Only objects of this API version.
                              type: string
                          type: object
                      type: object
                    type: array
                  replicas:
                    description: Replica counts for workloads.
                    items:
                      properties:
                        count:
                          description: How many replicas it gets.
                          format: uint32
                          minimum: 0
                          type: integer
                        name:
                          description: The workload's name.
                          type: string
                      required:
                      - name
                      - count
                      type: object
                    type: array
                type: object
              maxPrune:
                anyOf:
                - type: integer
                - type: string
                description: "Hold the deletions of a pass that would make more than this count or percentage. Default: 50%."
                minimum: 0
                pattern: ^[0-9]+%?$
                x-kubernetes-int-or-string: true
              mode:
                description: "`enforce` (the default) applies; `observe` reports differences and writes nothing."
                enum:
                - enforce
                - observe
                type: string
              namespaceMetadata:
                description: Labels and annotations for the namespace of createNamespace.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to set.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to set.
                    type: object
                type: object
              notify:
                description: Where to announce failures, recoveries, holds and drift.
                items:
                  description: "One receiver: a webhook or a commit status."
                  properties:
                    commitStatus:
                      description: Set a status on the commit.
                      properties:
                        apiUrl:
                          description: "The root of the forge's API. Default: derived from source.repo."
                          type: string
                        context:
                          description: "The name of the status. Default: one that names the cluster and the Sync."
                          type: string
                        provider:
                          description: "`github`, `gitlab` or `gitea` (which also serves Forgejo)."
                          enum:
                          - github
                          - gitlab
                          - gitea
                          type: string
                        repository:
                          description: "The repository, as `owner/name`. Default: derived from source.repo."
                          type: string
                        tokenFrom:
                          description: The API token, under `token`.
                          properties:
                            dir:
                              description: A local folder with a file for each key.
                              type: string
                            secretRef:
                              description: A Secret in the Sync's namespace.
                              properties:
                                name:
                                  description: The name of the object.
                                  type: string
                              required:
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of dir and secretRef
                            rule: has(self.dir) != has(self.secretRef)
                      required:
                      - provider
                      - tokenFrom
                      type: object
                    webhook:
                      description: Post to a chat, to Alertmanager or to a program.
                      properties:
                        format:
                          description: "`slack`, the default, which also suits Mattermost and programs; `teams`, `discord` or `alertmanager`."
                          enum:
                          - slack
                          - teams
                          - discord
                          - alertmanager
                          type: string
                        url:
                          description: The receiver's address, if it is no secret. One in urlFrom wins.
                          type: string
                        urlFrom:
                          description: The receiver's address, under `url` or `address`.
                          properties:
                            dir:
                              description: A local folder with a file for each key.
                              type: string
                            secretRef:
                              description: A Secret in the Sync's namespace.
                              properties:
                                name:
                                  description: The name of the object.
                                  type: string
                              required:
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of dir and secretRef
                            rule: has(self.dir) != has(self.secretRef)
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of webhook and commitStatus
                    rule: has(self.webhook) != has(self.commitStatus)
                type: array
              otherSources:
                description: More sources, whose objects are applied with the first one's. Where two declare an object, the later wins.
                items:
                  description: A source beside the Sync's first.
                  properties:
                    filesOnly:
                      description: "Render nothing of it: it only has values files."
                      type: boolean
                    helm:
                      description: How to render its charts.
                      properties:
                        apiVersions:
                          description: The APIs that templates see, in place of the cluster's.
                          items:
                            type: string
                          type: array
                        chart:
                          description: A chart from a chart repository, in place of one in the source.
                          properties:
                            credentials:
                              description: "`username`, `password` and `ca.crt` for the repository, or `.dockerconfigjson` for a registry."
                              properties:
                                dir:
                                  description: A local folder with a file for each key.
                                  type: string
                                secretRef:
                                  description: A Secret in the Sync's namespace.
                                  properties:
                                    name:
                                      description: The name of the object.
                                      type: string
                                  required:
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of dir and secretRef
                                rule: has(self.dir) != has(self.secretRef)
                            name:
                              description: The chart's name.
                              type: string
                            repo:
                              description: An `https://`, `http://` or `oci://` chart repository.
                              type: string
                            verify:
                              description: Use a chart from a registry only if it has a trusted cosign signature.
                              properties:
                                allowedSigners:
                                  description: SSH keys under `allowed_signers`, and OpenPGP keys under `*.asc`. For a registry, cosign keys under `*.pub`.
                                  properties:
                                    dir:
                                      description: A local folder with a file for each key.
                                      type: string
                                    secretRef:
                                      description: A Secret in the Sync's namespace.
                                      properties:
                                        name:
                                          description: The name of the object.
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  type: object
                                  x-kubernetes-validations:
                                  - message: set exactly one of dir and secretRef
                                    rule: has(self.dir) != has(self.secretRef)
                              required:
                              - allowedSigners
                              type: object
                            version:
                              description: The chart's version, or a range. In a registry, also any tag or a digest.
                              type: string
                          required:
                          - repo
                          - name
                          - version
                          type: object
                        crds:
                          description: "What to do with the chart's crds/: `upgrade` (the default), `create` only those that are absent, or `skip`."
                          enum:
                          - upgrade
                          - create
                          - skip
                          type: string
                        crdsOnInstall:
                          description: "The same for an install. Default: as crds says."
                          enum:
                          - upgrade
                          - create
                          - skip
                          - null
                          type: string
                        ignoreMissingValuesFiles:
                          description: Go on without those valuesFiles that do not exist.
                          type: boolean
                        keepFromOverlay:
                          description: "What spec.kustomize leaves as the chart renders it: `crds` or `hooks`."
                          items:
                            enum:
                            - crds
                            - hooks
                            type: string
                          type: array
                        kubeVersion:
                          description: The Kubernetes version that templates see, in place of the cluster's.
                          type: string
                        namespace:
                          description: "The namespace that templates see. Default: defaultNamespace."
                          type: string
                        parameters:
                          description: Single values, which win over all others.
                          items:
                            properties:
                              file:
                                description: Take the value from this file, named as in valuesFiles, as `helm --set-file` does.
                                type: string
                              forceString:
                                description: Take the value as text, as `helm --set-string` does.
                                type: boolean
                              name:
                                description: The value's path, as for `helm --set`.
                                type: string
                              value:
                                description: The value, as for `helm --set`.
                                type: string
                            required:
                            - name
                            type: object
                          type: array
                        releaseName:
                          description: "The release name that templates see. Default: the Sync's name."
                          type: string
                        runTests:
                          description: Run the chart's tests as the last hooks of an install or upgrade.
                          type: boolean
                        skipHooks:
                          description: "Run no hook of the chart at these: `install`, `upgrade`, `rollback` or `delete`."
                          items:
                            enum:
                            - install
                            - upgrade
                            - rollback
                            - delete
                            type: string
                          type: array
                        skipSchemaValidation:
                          description: Do not check the values against the chart's schema.
                          type: boolean
                        storageNamespace:
                          description: "Where Helm has stored the release that is to be adopted. Default: defaultNamespace."
                          type: string
                        upgradeOn:
                          description: "Which changes to the chart start an upgrade: any `change` (the default), or only a new `version`."
                          enum:
                          - change
                          - version
                          type: string
                        values:
                          description: Inline values, which win over valuesFrom.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        valuesFiles:
                          description: Values files, relative to the source's path, or `$chart/PATH` in helm.chart. Later ones win.
                          items:
                            type: string
                          type: array
                        valuesFilesReplaceDefaults:
                          description: Use the valuesFiles in place of the chart's values.yaml, and not over it.
                          type: boolean
                        valuesFrom:
                          description: Values from Secrets and ConfigMaps, which win over valuesFiles.
                          items:
                            description: A Secret or ConfigMap in the Sync's namespace.
                            properties:
                              configMapRef:
                                description: Read this ConfigMap.
                                properties:
                                  name:
                                    description: The name of the object.
                                    type: string
                                required:
                                - name
                                type: object
                              key:
                                description: "The key to read. Default: `values.yaml` for Helm values, and every key for variables."
                                type: string
                              literal:
                                description: "With targetPath: take the value as text, whatever it holds."
                                type: boolean
                              optional:
                                description: Go on without it if it does not exist.
                                type: boolean
                              secretRef:
                                description: Read this Secret.
                                properties:
                                  name:
                                    description: The name of the object.
                                    type: string
                                required:
                                - name
                                type: object
                              targetPath:
                                description: "For Helm values: the key holds one value, which is set at this path, as by `helm --set`."
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of configMapRef and secretRef
                              rule: has(self.configMapRef) != has(self.secretRef)
                          type: array
                        versionSuffix:
                          description: Build metadata for the chart's version. Between dots, `digest` and `commit` stand for their first 12 digits.
                          type: string
                      type: object
                    kustomize:
                      description: Changes that kustomize makes to all that it renders.
                      properties:
                        apiVersions:
                          description: The APIs that the charts of helmCharts see.
                          items:
                            type: string
                          type: array
                        commonAnnotations:
                          additionalProperties:
                            type: string
                          description: Annotations for every object and pod template.
                          type: object
                        commonLabels:
                          additionalProperties:
                            type: string
                          description: Labels for every object, selector and pod template.
                          type: object
                        commonMetadata:
                          description: Labels and annotations for every object. Selectors and pod templates do not get them.
                          properties:
                            annotations:
                              additionalProperties:
                                type: string
                              description: Annotations to set.
                              type: object
                            labels:
                              additionalProperties:
                                type: string
                              description: Labels to set.
                              type: object
                          type: object
                        components:
                          description: Folders of kustomize components, relative to the source's path.
                          items:
                            type: string
                          type: array
                        ignoreMissingComponents:
                          description: Go on without those components that do not exist.
                          type: boolean
                        images:
                          description: New names, tags or digests for container images.
                          items:
                            properties:
                              digest:
                                description: The digest to use in place of a tag.
                                type: string
                              name:
                                description: The image to change, without its tag.
                                type: string
                              newName:
                                description: The name to use instead.
                                type: string
                              newTag:
                                description: The tag to use instead.
                                type: string
                            required:
                            - name
                            type: object
                          type: array
                        kubeVersion:
                          description: The Kubernetes version that the charts of helmCharts see.
                          type: string
                        labelIncludeTemplates:
                          description: Under labelWithoutSelector, still put commonLabels in pod templates.
                          type: boolean
                        labelWithoutSelector:
                          description: Keep commonLabels out of selectors and pod templates.
                          type: boolean
                        namePrefix:
                          description: Put before every object's name.
                          type: string
                        nameSuffix:
                          description: Put after every object's name.
                          type: string
                        namespace:
                          description: Move every namespaced object to this namespace.
                          type: string
                        patches:
                          description: Strategic merge or JSON patches, applied in order.
                          items:
                            properties:
                              allowKindChange:
                                description: Let a strategic merge patch change the kind of its target.
                                type: boolean
                              allowNameChange:
                                description: Let a strategic merge patch change the name of its target.
                                type: boolean
                              file:
                                description: A file that holds the patch, relative to the source's path, in place of patch.
                                type: string
                              patch:
                                description: The patch, as YAML or JSON.
                                type: string
                              target:
                                description: "The objects to patch. Default: the one that a strategic merge patch names."
                                properties:
                                  annotationSelector:
                                    description: Only objects whose annotations match this selector.
                                    type: string
                                  group:
                                    description: Only objects of this API group.
                                    type: string
                                  kind:
                                    description: Only objects of this kind.
                                    type: string
                                  labelSelector:
                                    description: Only objects whose labels match this selector.
                                    type: string
                                  name:
                                    description: Only objects whose name matches this regular expression.
                                    type: string
                                  namespace:
                                    description: Only objects in a namespace that matches this regular expression.
                                    type: string
                                  version:
                                    description: Only objects of this API version.
                                    type: string
                                type: object
                            type: object
                          type: array
                        replicas:
                          description: Replica counts for workloads.
                          items:
                            properties:
                              count:
                                description: How many replicas it gets.
                                format: uint32
                                minimum: 0
                                type: integer
                              name:
                                description: The workload's name.
                                type: string
                            required:
                            - name
                            - count
                            type: object
                          type: array
                      type: object
                    name:
                      description: Lets any source's helm.valuesFiles name this one's files, as `$NAME/PATH`.
                      type: string
                    source:
                      description: Where the files come from. Beside helm.chart, it may have only readAs.
                      properties:
                        allowRemoteBases:
                          description: "Let kustomize bases and chart dependencies be downloaded. Default: true, but false for tenants and under verify."
                          type: boolean
                        credentials:
                          description: Credentials for the repository, under Flux's key names.
                          properties:
                            dir:
                              description: A local folder with a file for each key.
                              type: string
                            secretRef:
                              description: A Secret in the Sync's namespace.
                              properties:
                                name:
                                  description: The name of the object.
                                  type: string
                              required:
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of dir and secretRef
                            rule: has(self.dir) != has(self.secretRef)
                        dir:
                          description: A local folder, in place of repo.
                          type: string
                        exclude:
                          description: "When read as argocd: leave out the files that fit this pattern."
                          type: string
                        ignore:
                          description: Patterns of files to leave out, as in a .sourceignore file at the root. They win over such files.
                          type: string
                        include:
                          description: "When read as argocd: read only the files that fit this pattern, such as `{*.yaml,prod/*}`."
                          type: string
                        path:
                          description: "The folder to sync. Default: the root."
                          type: string
                        readAs:
                          description: Choose files and tags, and fill in variables, as `flux` or `argocd` does. `import` sets it.
                          enum:
                          - flux
                          - argocd
                          - null
                          type: string
                        recurse:
                          description: "Read the subfolders of a plain folder. Default: true, but false when read as argocd."
                          type: boolean
                        recurseSubmodules:
                          description: "Read the submodules in a plain folder. Default: true, but false when read as flux."
                          type: boolean
                        ref:
                          description: "A branch, tag or commit; or an artifact's tag or digest. Default: the remote's HEAD, or `latest`."
                          type: string
                        repo:
                          description: The URL of a Git repository, or the `oci://` address of an artifact.
                          type: string
                        semver:
                          description: Follow the highest tag in this range, such as `>=1.2, <2`, in place of ref.
                          type: string
                        verify:
                          description: Apply only revisions with a trusted signature.
                          properties:
                            allowedSigners:
                              description: SSH keys under `allowed_signers`, and OpenPGP keys under `*.asc`. For a registry, cosign keys under `*.pub`.
                              properties:
                                dir:
                                  description: A local folder with a file for each key.
                                  type: string
                                secretRef:
                                  description: A Secret in the Sync's namespace.
                                  properties:
                                    name:
                                      description: The name of the object.
                                      type: string
                                  required:
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of dir and secretRef
                                rule: has(self.dir) != has(self.secretRef)
                          required:
                          - allowedSigners
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of repo and dir
                        rule: has(self.repo) != has(self.dir)
                      - message: set ref or semver, not both
                        rule: "!(has(self.ref) && has(self.semver))"
                  type: object
                type: array
              promoteAfter:
                description: Take only commits that other Syncs have proved, or that a person has approved.
                properties:
                  approve:
                    description: Also wait for `espalier promote`.
                    type: boolean
                  soak:
                    description: "For how long, without a relapse. Default: being seen healthy is enough."
                    pattern: ^([0-9]+(\.[0-9]+)? ?[a-z]+ ?)+$
                    type: string
                  syncs:
                    description: The Syncs that must each have been healthy with a commit's manifests.
                    items:
                      properties:
                        cluster:
                          description: "The cluster that has its ledger. Default: its own if this agent knows the Sync, and else this Sync's."
                          properties:
                            context:
                              description: A context of the agent's kubeconfig.
                              type: string
                            key:
                              description: The key of that Secret, if it is none of those.
                              type: string
                            secretRef:
                              description: A Secret in the Sync's namespace with a kubeconfig under `kubeconfig`, `value` or `value.yaml`.
                              properties:
                                name:
                                  description: The name of the object.
                                  type: string
                              required:
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: set context or secretRef, not both
                            rule: "!(has(self.context) && has(self.secretRef))"
                        name:
                          description: The name of the other Sync.
                          type: string
                        namespace:
                          description: "Its namespace. Default: this Sync's."
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                type: object
              prune:
                description: "Delete objects that leave the source. Default: the opposite of keepObjects. Once false, only an explicit true undoes it."
                type: boolean
              recreate:
                description: Delete an object and create it again if a field that cannot be updated changes.
                type: boolean
              rollbackOnFailure:
                description: Return to the last healthy release, until the manifests change, when a rollout fails. Implies wait, unless there are healthChecks.
                type: boolean
              schedule:
                description: When to look for a new revision, as a crontab line in UTC, in place of interval.
                type: string
              serviceAccountName:
                description: Act as this ServiceAccount of the Sync's namespace.
                type: string
              source:
                description: Where the manifests come from. May be left out beside helm.chart.
                properties:
                  allowRemoteBases:
                    description: "Let kustomize bases and chart dependencies be downloaded. Default: true, but false for tenants and under verify."
                    type: boolean
                  credentials:
                    description: Credentials for the repository, under Flux's key names.
                    properties:
                      dir:
                        description: A local folder with a file for each key.
                        type: string
                      secretRef:
                        description: A Secret in the Sync's namespace.
                        properties:
                          name:
                            description: The name of the object.
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of dir and secretRef
                      rule: has(self.dir) != has(self.secretRef)
                  dir:
                    description: A local folder, in place of repo.
                    type: string
                  exclude:
                    description: "When read as argocd: leave out the files that fit this pattern."
                    type: string
                  ignore:
                    description: Patterns of files to leave out, as in a .sourceignore file at the root. They win over such files.
                    type: string
                  include:
                    description: "When read as argocd: read only the files that fit this pattern, such as `{*.yaml,prod/*}`."
                    type: string
                  path:
                    description: "The folder to sync. Default: the root."
                    type: string
                  readAs:
                    description: Choose files and tags, and fill in variables, as `flux` or `argocd` does. `import` sets it.
                    enum:
                    - flux
                    - argocd
                    - null
                    type: string
                  recurse:
                    description: "Read the subfolders of a plain folder. Default: true, but false when read as argocd."
                    type: boolean
                  recurseSubmodules:
                    description: "Read the submodules in a plain folder. Default: true, but false when read as flux."
                    type: boolean
                  ref:
                    description: "A branch, tag or commit; or an artifact's tag or digest. Default: the remote's HEAD, or `latest`."
                    type: string
                  repo:
                    description: The URL of a Git repository, or the `oci://` address of an artifact.
                    type: string
                  semver:
                    description: Follow the highest tag in this range, such as `>=1.2, <2`, in place of ref.
                    type: string
                  verify:
                    description: Apply only revisions with a trusted signature.
                    properties:
                      allowedSigners:
                        description: SSH keys under `allowed_signers`, and OpenPGP keys under `*.asc`. For a registry, cosign keys under `*.pub`.
                        properties:
                          dir:
                            description: A local folder with a file for each key.
                            type: string
                          secretRef:
                            description: A Secret in the Sync's namespace.
                            properties:
                              name:
                                description: The name of the object.
                                type: string
                            required:
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of dir and secretRef
                          rule: has(self.dir) != has(self.secretRef)
                    required:
                    - allowedSigners
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of repo and dir
                  rule: has(self.repo) != has(self.dir)
                - message: set ref or semver, not both
                  rule: "!(has(self.ref) && has(self.semver))"
              substitute:
                description: Variables for `${name}` in manifests.
                properties:
                  from:
                    description: Variables from Secrets and ConfigMaps. Later ones win.
                    items:
                      description: A Secret or ConfigMap in the Sync's namespace.
                      properties:
                        configMapRef:
                          description: Read this ConfigMap.
                          properties:
                            name:
                              description: The name of the object.
                              type: string
                          required:
                          - name
                          type: object
                        key:
                          description: "The key to read. Default: `values.yaml` for Helm values, and every key for variables."
                          type: string
                        literal:
                          description: "With targetPath: take the value as text, whatever it holds."
                          type: boolean
                        optional:
                          description: Go on without it if it does not exist.
                          type: boolean
                        secretRef:
                          description: Read this Secret.
                          properties:
                            name:
                              description: The name of the object.
                              type: string
                          required:
                          - name
                          type: object
                        targetPath:
                          description: "For Helm values: the key holds one value, which is set at this path, as by `helm --set`."
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of configMapRef and secretRef
                        rule: has(self.configMapRef) != has(self.secretRef)
                    type: array
                  vars:
                    additionalProperties:
                      type: string
                    description: Variables, which win over those in `from`.
                    type: object
                type: object
              suspend:
                description: Write nothing until this is false again. Deleting the Sync waits too.
                type: boolean
              timeout:
                description: "The longest a pass may take, fetching and waiting included. Default: 5m."
                pattern: ^([0-9]+(\.[0-9]+)? ?[a-z]+ ?)+$
                type: string
              wait:
                description: Fail the pass unless the objects become healthy.
                type: boolean
              windows:
                description: Times at which writes are allowed or denied.
                items:
                  properties:
                    duration:
                      description: How long it lasts.
                      pattern: ^([0-9]+(\.[0-9]+)? ?[a-z]+ ?)+$
                      type: string
                    kind:
                      description: "`deny` stops writes while it lasts. If there is any `allow`, writes happen only inside one."
                      enum:
                      - allow
                      - deny
                      type: string
                    schedule:
                      description: When the window starts, as a crontab line.
                      type: string
                    timeZone:
                      description: "An IANA time zone, such as `Europe/Berlin`. Default: UTC."
                      type: string
                  required:
                  - kind
                  - schedule
                  - duration
                  type: object
                type: array
            type: object
            x-kubernetes-validations:
            - message: set interval or schedule, not both
              rule: "!(has(self.interval) && has(self.schedule))"
          status:
            description: What the agent last did with the Sync.
            properties:
              appliedRevision:
                description: The newest commit that was applied in full.
                type: string
              conditions:
                description: Ready, ResourcesApplied, ResourcesHealthy and ResourcesProgressing.
                items:
                  properties:
                    codes:
                      description: Error codes that other controllers have added.
                      items:
                        type: string
                      type: array
                    lastTransitionTime:
                      description: When status last changed.
                      format: date-time
                      type: string
                    lastUpdateTime:
                      description: When reason or message last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: True, False, Unknown or Progressing.
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  type: object
                type: array
              health:
                description: "The worst health among the applied objects: healthy, unknown, progressing or degraded."
                type: string
              message:
                description: "Why, for people: what the Sync waits for, what has failed, and who has pinned or suspended it."
                type: string
              observedGeneration:
                description: The generation of the spec that the conditions describe.
                format: int64
                type: integer
              resourceCount:
                description: How many objects the Sync has.
                format: int64
                type: integer
              resources:
                description: Up to 200 of them, those that need attention first. `espalier status` lists all.
                items:
                  properties:
                    annotations:
                      additionalProperties:
                        type: string
                      description: For a ManagedResource, the annotations of its manifest.
                      type: object
                    apiVersion:
                      description: The object's API group and version.
                      type: string
                    fieldPath:
                      description: Never set; it is in Gardener's schema.
                      type: string
                    kind:
                      description: Its kind.
                      type: string
                    labels:
                      additionalProperties:
                        type: string
                      description: For a ManagedResource, the labels that were applied.
                      type: object
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace; absent if it is cluster-scoped.
                      type: string
                    resourceVersion:
                      description: Never set; it is in Gardener's schema.
                      type: string
                    uid:
                      description: Never set; it is in Gardener's schema.
                      type: string
                  type: object
                type: array
              revision:
                description: The commit that was last tried.
                type: string
              state:
                description: How the last pass ended and what stands in the way of the next, for people, as in `succeeded, pinned`.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: syncsets.espalier.dev
spec:
  group: espalier.dev
  names:
    kind: SyncSet
    plural: syncsets
    singular: syncset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.revision
      name: Revision
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .spec.class
      name: Class
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A SyncSet runs a Sync for each combination of variables.
        properties:
          apiVersion:
            description: The API group and version.
            type: string
          kind:
            description: The kind.
            type: string
          metadata:
            type: object
          spec:
            description: Which Syncs to generate, and in which order they take a commit.
            properties:
              class:
                description: Which agent serves the set and its Syncs.
                type: string
              forEach:
                description: Sources of variables. There is one Sync for each combination, and later variables win.
                items:
                  properties:
                    files:
                      description: A pattern such as `clusters/*.yaml`. Each file is a flat map of variables.
                      type: string
                    folders:
                      description: A pattern such as `apps/*`. Each folder gives `folder`, its path, and `folderName`.
                      type: string
                    list:
                      description: Flat maps of variables.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                  type: object
                type: array
              interval:
                description: "How often to look for a new revision, and the default for each Sync. Default: 30s."
                pattern: ^([0-9]+(\.[0-9]+)? ?[a-z]+ ?)+$
                type: string
              keepObjects:
                description: Leave all objects running when the set is deleted, or no longer generates a Sync. Nothing is pruned either.
                type: boolean
              mode:
                description: With `observe`, no Sync of the set writes.
                enum:
                - enforce
                - observe
                type: string
              notify:
                description: Where to announce the set's failures. Each Sync also uses its webhooks.
                items:
                  description: "One receiver: a webhook or a commit status."
                  properties:
                    commitStatus:
                      description: Set a status on the commit.
                      properties:
                        apiUrl:
                          description: "The root of the forge's API. Default: derived from source.repo."
                          type: string
                        context:
                          description: "The name of the status. Default: one that names the cluster and the Sync."
                          type: string
                        provider:
                          description: "`github`, `gitlab` or `gitea` (which also serves Forgejo)."
                          enum:
                          - github
                          - gitlab
                          - gitea
                          type: string
                        repository:
                          description: "The repository, as `owner/name`. Default: derived from source.repo."
                          type: string
                        tokenFrom:
                          description: The API token, under `token`.
                          properties:
                            dir:
                              description: A local folder with a file for each key.
                              type: string
                            secretRef:
                              description: A Secret in the Sync's namespace.
                              properties:
                                name:
                                  description: The name of the object.
                                  type: string
                              required:
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of dir and secretRef
                            rule: has(self.dir) != has(self.secretRef)
                      required:
                      - provider
                      - tokenFrom
                      type: object
                    webhook:
                      description: Post to a chat, to Alertmanager or to a program.
                      properties:
                        format:
                          description: "`slack`, the default, which also suits Mattermost and programs; `teams`, `discord` or `alertmanager`."
                          enum:
                          - slack
                          - teams
                          - discord
                          - alertmanager
                          type: string
                        url:
                          description: The receiver's address, if it is no secret. One in urlFrom wins.
                          type: string
                        urlFrom:
                          description: The receiver's address, under `url` or `address`.
                          properties:
                            dir:
                              description: A local folder with a file for each key.
                              type: string
                            secretRef:
                              description: A Secret in the Sync's namespace.
                              properties:
                                name:
                                  description: The name of the object.
                                  type: string
                              required:
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of dir and secretRef
                            rule: has(self.dir) != has(self.secretRef)
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of webhook and commitStatus
                    rule: has(self.webhook) != has(self.commitStatus)
                type: array
              serviceAccountName:
                description: Act as this ServiceAccount of the set's namespace, and confine the Syncs to that namespace.
                type: string
              source:
                description: Where forEach reads, and the default source of each Sync.
                properties:
                  allowRemoteBases:
                    description: "Let kustomize bases and chart dependencies be downloaded. Default: true, but false for tenants and under verify."
                    type: boolean
                  credentials:
                    description: Credentials for the repository, under Flux's key names.
                    properties:
                      dir:
                        description: A local folder with a file for each key.
                        type: string
                      secretRef:
                        description: A Secret in the Sync's namespace.
                        properties:
                          name:
                            description: The name of the object.
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of dir and secretRef
                      rule: has(self.dir) != has(self.secretRef)
                  dir:
                    description: A local folder, in place of repo.
                    type: string
                  exclude:
                    description: "When read as argocd: leave out the files that fit this pattern."
                    type: string
                  ignore:
                    description: Patterns of files to leave out, as in a .sourceignore file at the root. They win over such files.
                    type: string
                  include:
                    description: "When read as argocd: read only the files that fit this pattern, such as `{*.yaml,prod/*}`."
                    type: string
                  path:
                    description: "The folder to sync. Default: the root."
                    type: string
                  readAs:
                    description: Choose files and tags, and fill in variables, as `flux` or `argocd` does. `import` sets it.
                    enum:
                    - flux
                    - argocd
                    - null
                    type: string
                  recurse:
                    description: "Read the subfolders of a plain folder. Default: true, but false when read as argocd."
                    type: boolean
                  recurseSubmodules:
                    description: "Read the submodules in a plain folder. Default: true, but false when read as flux."
                    type: boolean
                  ref:
                    description: "A branch, tag or commit; or an artifact's tag or digest. Default: the remote's HEAD, or `latest`."
                    type: string
                  repo:
                    description: The URL of a Git repository, or the `oci://` address of an artifact.
                    type: string
                  semver:
                    description: Follow the highest tag in this range, such as `>=1.2, <2`, in place of ref.
                    type: string
                  verify:
                    description: Apply only revisions with a trusted signature.
                    properties:
                      allowedSigners:
                        description: SSH keys under `allowed_signers`, and OpenPGP keys under `*.asc`. For a registry, cosign keys under `*.pub`.
                        properties:
                          dir:
                            description: A local folder with a file for each key.
                            type: string
                          secretRef:
                            description: A Secret in the Sync's namespace.
                            properties:
                              name:
                                description: The name of the object.
                                type: string
                            required:
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of dir and secretRef
                          rule: has(self.dir) != has(self.secretRef)
                    required:
                    - allowedSigners
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of repo and dir
                  rule: has(self.repo) != has(self.dir)
                - message: set ref or semver, not both
                  rule: "!(has(self.ref) && has(self.semver))"
              stages:
                description: The order of promotion. A Sync is in the first stage that matches it.
                items:
                  properties:
                    approve:
                      description: Its Syncs also wait for `espalier promote`.
                      type: boolean
                    match:
                      description: The variables that its Syncs have. `{}` matches all.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxParallel:
                      description: How many of its Syncs may roll out at once. With a limit, none starts while one has failed.
                      format: uint32
                      minimum: 1
                      type: integer
                    soak:
                      description: For how long a release must be healthy in this stage before the next one takes it.
                      pattern: ^([0-9]+(\.[0-9]+)? ?[a-z]+ ?)+$
                      type: string
                  required:
                  - match
                  type: object
                type: array
              suspend:
                description: Suspend every Sync of the set.
                type: boolean
              template:
                description: The Sync, with `${name}` for a variable.
                properties:
                  metadata:
                    description: What identifies each Sync.
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels beside its variables.
                        type: object
                      name:
                        description: Its name, which must differ for each combination.
                        type: string
                      namespace:
                        description: "Its namespace. Default: the set's."
                        type: string
                    required:
                    - name
                    type: object
                  spec:
                    description: The spec of a Sync. A source with neither repo nor dir is the set's.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - metadata
                type: object
            required:
            - source
            - forEach
            - template
            type: object
          status:
            description: What the agent last did with the Sync.
            properties:
              appliedRevision:
                description: The newest commit that was applied in full.
                type: string
              conditions:
                description: Ready, ResourcesApplied, ResourcesHealthy and ResourcesProgressing.
                items:
                  properties:
                    codes:
                      description: Error codes that other controllers have added.
                      items:
                        type: string
                      type: array
                    lastTransitionTime:
                      description: When status last changed.
                      format: date-time
                      type: string
                    lastUpdateTime:
                      description: When reason or message last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: True, False, Unknown or Progressing.
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  type: object
                type: array
              health:
                description: "The worst health among the applied objects: healthy, unknown, progressing or degraded."
                type: string
              message:
                description: "Why, for people: what the Sync waits for, what has failed, and who has pinned or suspended it."
                type: string
              observedGeneration:
                description: The generation of the spec that the conditions describe.
                format: int64
                type: integer
              resourceCount:
                description: How many objects the Sync has.
                format: int64
                type: integer
              resources:
                description: Up to 200 of them, those that need attention first. `espalier status` lists all.
                items:
                  properties:
                    annotations:
                      additionalProperties:
                        type: string
                      description: For a ManagedResource, the annotations of its manifest.
                      type: object
                    apiVersion:
                      description: The object's API group and version.
                      type: string
                    fieldPath:
                      description: Never set; it is in Gardener's schema.
                      type: string
                    kind:
                      description: Its kind.
                      type: string
                    labels:
                      additionalProperties:
                        type: string
                      description: For a ManagedResource, the labels that were applied.
                      type: object
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace; absent if it is cluster-scoped.
                      type: string
                    resourceVersion:
                      description: Never set; it is in Gardener's schema.
                      type: string
                    uid:
                      description: Never set; it is in Gardener's schema.
                      type: string
                  type: object
                type: array
              revision:
                description: The commit that was last tried.
                type: string
              state:
                description: How the last pass ended and what stands in the way of the next, for people, as in `succeeded, pinned`.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: managedresources.resources.gardener.cloud
spec:
  group: resources.gardener.cloud
  names:
    kind: ManagedResource
    plural: managedresources
    shortNames:
    - mr
    singular: managedresource
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.class
      name: Class
      type: string
    - jsonPath: .status.conditions[?(@.type=="ResourcesApplied")].status
      name: Applied
      type: string
    - jsonPath: .status.conditions[?(@.type=="ResourcesHealthy")].status
      name: Healthy
      type: string
    - jsonPath: .status.conditions[?(@.type=="ResourcesProgressing")].status
      name: Progressing
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A ManagedResource keeps objects of a cluster equal to the manifests in Secrets.
        properties:
          apiVersion:
            description: The API group and version.
            type: string
          kind:
            description: The kind.
            type: string
          metadata:
            type: object
          spec:
            description: Which Secrets hold the manifests, and how to apply them.
            properties:
              class:
                description: "Which agent serves it. Default: `resources`."
                type: string
              deletePersistentVolumeClaims:
                description: Delete a StatefulSet's claims along with it.
                type: boolean
              equivalences:
                description: Lists of kinds that count as one, so that moving an object between them prunes nothing.
                items:
                  items:
                    properties:
                      group:
                        description: The API group; empty for the core group.
                        type: string
                      kind:
                        description: The kind, such as `Deployment`.
                        type: string
                    required:
                    - kind
                    type: object
                  type: array
                type: array
              forceOverwriteAnnotations:
                description: Remove annotations that are not in the manifests.
                type: boolean
              forceOverwriteLabels:
                description: Remove labels that are not in the manifests.
                type: boolean
              injectLabels:
                additionalProperties:
                  type: string
                description: Labels added to every object, pod template and claim template.
                type: object
              keepObjects:
                description: Leave the objects running when the ManagedResource is deleted or changes class. It does not stop pruning.
                type: boolean
              secretRefs:
                description: Secrets of this namespace whose values are manifests. A key that ends in `.br` is Brotli-compressed.
                items:
                  properties:
                    name:
                      description: The name of the object.
                      type: string
                  required:
                  - name
                  type: object
                type: array
            required:
            - secretRefs
            type: object
          status:
            description: What was applied, and how it is doing.
            properties:
              conditions:
                description: ResourcesApplied, ResourcesHealthy and ResourcesProgressing.
                items:
                  properties:
                    codes:
                      description: Error codes that other controllers have added.
                      items:
                        type: string
                      type: array
                    lastTransitionTime:
                      description: When status last changed.
                      format: date-time
                      type: string
                    lastUpdateTime:
                      description: When reason or message last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: True, False, Unknown or Progressing.
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that was last applied.
                format: int64
                type: integer
              resources:
                description: The objects that were applied.
                items:
                  properties:
                    annotations:
                      additionalProperties:
                        type: string
                      description: For a ManagedResource, the annotations of its manifest.
                      type: object
                    apiVersion:
                      description: The object's API group and version.
                      type: string
                    fieldPath:
                      description: Never set; it is in Gardener's schema.
                      type: string
                    kind:
                      description: Its kind.
                      type: string
                    labels:
                      additionalProperties:
                        type: string
                      description: For a ManagedResource, the labels that were applied.
                      type: object
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace; absent if it is cluster-scoped.
                      type: string
                    resourceVersion:
                      description: Never set; it is in Gardener's schema.
                      type: string
                    uid:
                      description: Never set; it is in Gardener's schema.
                      type: string
                  type: object
                type: array
              secretsDataChecksum:
                description: A SHA-256 of the Secrets' values as they were last applied.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}

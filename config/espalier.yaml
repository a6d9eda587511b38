# A sample config. Try it with:
#
#   espalier diff --config espalier.yaml         what would change
#   espalier sync --once --config espalier.yaml  one pass
#   espalier sync --config espalier.yaml         the daemon, which reloads this file when it changes
#
# Only the name and the source are required. A line with no space after its `#` is a setting: remove the `#`
# from it, and from its list items, to use it. A relative `dir` starts at this file's folder.
apiVersion: espalier.dev/v1alpha1
kind: Sync
metadata:
  # The objects are recorded under this name and namespace, so keep both the same.
  name: shop
  # Holds the ledger. Whoever can write Secrets here controls the Sync, so keep it apart from the workloads.
  namespace: espalier
spec:
  source:
    # Or `dir`, for a local folder.
    repo: https://git.example/shop.git
    # A branch, tag or commit. Or `semver: ">=1.2, <2"`, for the highest tag in a range.
    ref: main
    # Plain manifests, a kustomization or a Helm chart.
    path: deploy/prod
    # A folder with `username` and `password`, or `identity` and `known_hosts`. Or `secretRef: {name: git}`.
    #credentials: {dir: /run/credentials/espalier.service}
    # Apply only revisions signed by a key in this folder's `allowed_signers` or `*.asc`.
    #verify: {allowedSigners: {dir: /etc/espalier/signers}}

  # For objects that name no namespace.
  defaultNamespace: shop
  #createNamespace: true

  # When this Sync is deleted, its objects keep running.
  keepObjects: true
  # When an object leaves Git, it is deleted. The default is the opposite of keepObjects.
  prune: true
  # More deletions than this in one pass wait for `espalier approve`.
  maxPrune: 50%

  # How often to look for a new commit. Or `schedule: "*/5 * * * *"`. The daemon repairs drift as it happens.
  interval: 30s

  # A context of the kubeconfig, so that one agent can serve several clusters.
  #cluster: {context: prod-eu}
  # Act as this ServiceAccount of the Sync's namespace, with no more than its rights.
  #serviceAccountName: deployer

  # Report differences and write nothing, as for a trial beside another deployer.
  #mode: observe
  # Take objects over from another deployer or Sync.
  #adopt: true
  # Apply the other objects when some are rejected.
  #continueOnError: true

  # Leave these fields to someone else.
  #ignoreFields:
  #  - {kind: Deployment, name: web, paths: [/spec/replicas]}
  #  - {kind: Deployment, managers: [mesh-operator]}
  #injectLabels: {team: storefront}

  # No writes from Friday at 16:00 until Monday at 08:00.
  #windows:
  #  - {kind: deny, schedule: "0 16 * * 5", duration: 64h, timeZone: Europe/Berlin}

  # Start only once these Syncs are applied and healthy.
  #dependsOn: [{name: operators}]
  # Fail the pass unless the objects become healthy in time, and then return to the last healthy revision.
  #wait: true
  #timeout: 10m
  #rollbackOnFailure: true
  # CEL, for a kind whose health is not read well by default.
  #healthRules:
  #  - {group: example.com, kind: Widget, healthy: "status.phase == 'Up'", degraded: "status.phase == 'Broken'"}

  # For a folder with a Chart.yaml.
  #helm: {releaseName: shop, valuesFiles: [values-prod.yaml], values: {replicas: 3}}
  # Fills in `${region}` and the like.
  #substitute: {vars: {region: eu}, from: [{configMapRef: {name: cluster-vars}}]}
  # Decrypts SOPS files with the age or PGP keys, or the Vault or KMS logins, of a Secret or folder.
  #decryption: {credentials: {secretRef: {name: sops}}}

  # Announces failures, recoveries, holds and drift. The first reads the key `url`, the second `token`.
  #notify:
  #  - webhook: {urlFrom: {secretRef: {name: chat}}}
  #  - commitStatus: {provider: gitea, tokenFrom: {secretRef: {name: forge}}}

# Save as .gitlab-ci.yml. It comments what a merge request would change, and syncs on merge.
# Add two CI/CD variables:
#   KUBECONFIG     of type File, protected, and limited to the environment `production`
#   COMMENT_TOKEN  masked: a project access token with the role Reporter and the scope `api`
variables:
  # The history shows whether a commit is older than the one applied.
  GIT_DEPTH: "0"
  # These stand in for flags, in every job.
  ESPALIER_NAME: shop
  ESPALIER_NAMESPACE: espalier
  ESPALIER_DEFAULT_NAMESPACE: shop
  ESPALIER_PATH: deploy/prod
  # Follow the Flux, Argo CD and Sync documents under that path, so that one diff covers them all.
  ESPALIER_EXPAND: "true"

default:
  image:
    # Your build of espalier's Containerfile.
    name: registry.example.com/espalier:0.1.0
    entrypoint: [""]

diff:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    # With this name, the checkout stands for the target branch in the documents that follow it.
    - git update-ref "refs/remotes/origin/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME" "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
    # It needs no cluster and no key. Exit status 1 only says that the two differ.
    - espalier diff --dir . --against "origin/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME" -o markdown >diff.md || [ $? = 1 ]
  artifacts:
    paths: [diff.md]
    expire_in: 1 week

comment:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $COMMENT_TOKEN
  needs: [diff]
  image:
    name: curlimages/curl
    entrypoint: [""]
  variables:
    GIT_STRATEGY: none
  script:
    - >-
      curl --fail --silent --show-error --output /dev/null --header "PRIVATE-TOKEN: $COMMENT_TOKEN"
      --data-urlencode body@diff.md
      "$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"

sync:
  stage: deploy
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  environment: production
  resource_group: production
  script:
    - espalier sync --once --dir . --wait
  allow_failure:
    # Suspended, or outside its window.
    exit_codes: 4

name: espalier
description: Comment what a pull request would change in a Kubernetes cluster, or sync the cluster. For Linux runners.

inputs:
  command:
    description: diff, sync, or install, which only puts espalier on PATH for later steps.
    required: true
  args:
    description: Flags for the command, such as `--name shop --dir .`. They are split at white space, with no quoting.
  against:
    description: For diff, the revision to compare with. By default, the pull request's base branch.
  comment:
    description: For diff, whether to keep a comment on the pull request. It needs the permission `pull-requests` to write.
    default: "true"
  comment-key:
    description: Tells apart the comments of runs that have the same workflow, job and args, as in a matrix.
  token:
    description: The token that writes the comment.
    default: ${{ github.token }}
  kubeconfig:
    description: For sync, the text of a kubeconfig. By default, the job's own kubeconfig is used.
  fail-on-hold:
    description: For sync, whether held deletions fail the step.
    default: "true"
  binary:
    description: Where espalier comes from. `release` is this Action's own release, `path` is the one on PATH; or a URL.
    default: release
  sha256:
    description: The binary's checksum. A URL needs it. For `release`, it takes the place of the release's SHA256SUMS.
  renderers:
    description: Which of kustomize, helm and sops to download if PATH lacks them. Empty for none.
    default: kustomize helm sops

outputs:
  outcome:
    description: For diff, unchanged, changed or failed. For sync, succeeded, held, waiting or failed.
    value: ${{ steps.espalier.outputs.outcome }}
  exit-status:
    description: The exit status of espalier.
    value: ${{ steps.espalier.outputs.exit-status }}
  report:
    description: The path of a file with the diff in Markdown, or with what sync printed.
    value: ${{ steps.espalier.outputs.report }}

runs:
  using: composite
  steps:
    - id: espalier
      shell: bash
      # An expression in `run` would be read as code, so every input goes through a variable.
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_AGAINST: ${{ inputs.against }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_COMMENT_KEY: ${{ inputs.comment-key }}
        INPUT_TOKEN: ${{ inputs.token }}
        INPUT_KUBECONFIG: ${{ inputs.kubeconfig }}
        INPUT_FAIL_ON_HOLD: ${{ inputs.fail-on-hold }}
        INPUT_BINARY: ${{ inputs.binary }}
        INPUT_SHA256: ${{ inputs.sha256 }}
        INPUT_RENDERERS: ${{ inputs.renderers }}
      run: exec bash "$GITHUB_ACTION_PATH/.github/scripts/action"

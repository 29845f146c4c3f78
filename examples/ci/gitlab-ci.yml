# Copy to .gitlab-ci.yml, with bake-shard.sh and the spec at the top of the repository. It needs the
# masked, protected variable NODEBAKE_AGE_KEY, and the variable NODEBAKE_IMAGE with the name of nodebake's container image.
workflow:
  rules:
    - if: $CI_MERGE_REQUEST_IID
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

default:
  image: $NODEBAKE_IMAGE

variables:
  NODEBAKE_CACHE: $CI_PROJECT_DIR/.cache/nodebake

stages: [check, bake]

# This job needs no secret. The merge request links to the diff.
review:
  stage: check
  rules:
    - if: $CI_MERGE_REQUEST_IID
  variables:
    GIT_DEPTH: 0
  script:
    - nodebake diff --since "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --markdown >changes.md
  artifacts:
    expose_as: Changes to the nodes
    paths: [changes.md]

check:
  stage: check
  rules:
    - if: $CI_MERGE_REQUEST_IID == null
  script:
    - nodebake certs issue --read-only-state

bake:
  stage: bake
  rules:
    - if: $CI_MERGE_REQUEST_IID == null
  parallel:
    matrix:
      - KUBERNETES: [v1.33.4, v1.34.3]
        SHARD: ["1", "2", "3"]
  cache:
    key: nodebake-$KUBERNETES-$SHARD
    paths: [.cache/nodebake]
  script:
    - ./bake-shard.sh "$KUBERNETES" "$SHARD/3" --size 20G --compress
  artifacts:
    paths: [out]
    expire_in: 7 days

# Copy to .gitlab-ci.yml, with pipeline.sh and the spec at the top of the repository. It needs the
# masked, protected variable NODEBAKE_STATE_KEY, and the variables NODEBAKE_DEB_URL and NODEBAKE_DEB_SHA256.
workflow:
  rules:
    - if: $CI_MERGE_REQUEST_IID
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

default:
  image: debian:12
  before_script:
    - ./pipeline.sh install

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
    - ./pipeline.sh check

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
    - ./pipeline.sh bake "$KUBERNETES" "$SHARD/3" --size 20G --compress
  artifacts:
    paths: [out]
    expire_in: 7 days

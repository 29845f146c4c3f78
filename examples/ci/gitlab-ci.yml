# Copy to .gitlab-ci.yml, with pipeline.sh and the spec at the top of the repository. It needs the
# masked, protected variable NODEBAKE_STATE_KEY, and the variables NODEBAKE_DEB_URL and NODEBAKE_DEB_SHA256.
workflow:
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

default:
  image: debian:12
  before_script:
    - ./pipeline.sh install

variables:
  NODEBAKE_CACHE: $CI_PROJECT_DIR/.cache/nodebake

stages: [check, bake]

check:
  stage: check
  script:
    - ./pipeline.sh check

bake:
  stage: bake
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

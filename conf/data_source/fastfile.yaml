# Streamed from S3 on demand, through a read-only mount.
impl:
  entry: bench.data.sources.fastfile:mounted
  check: bench.data.staging:check_s3
  stage: bench.data.staging:in_s3
  reads: [uri, endpoint]
  needs_linux: true
  packages: [boto3]
  programs: [rclone, fusermount3]
  install: apt install rclone fuse3
  channel:
    kind: FastFile
    entry: bench.data.sources.channels:streamed
    reads: []

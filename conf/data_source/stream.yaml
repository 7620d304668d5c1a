# The loader requests each file from S3 itself, with no mount and no download beforehand.
impl:
  option: stream

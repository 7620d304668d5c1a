# The files are read where they lie.
{}

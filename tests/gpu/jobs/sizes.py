"""The sizes on which a rehearsal's tests and its stand-ins agree."""

# Every width and length is divided by this, so each byte of a tensor stands for its square.
SHRINK = 16
REHEARSED_MIB = 16 * 1024

"""These are the numbers by which a job is resumed. Times are in seconds, and docs/resuming.md tells users most."""

from dstui.common.words import MIB

# The pause before a resume doubles, so that an outage which lasts is not met with all tries at once.
FIRST_PAUSE = 5.0
LONGEST_PAUSE = 300.0
# After an attempt that ran this long, the next failure is a new matter, and the pause is short again.
SETTLED_ATTEMPT = 3600.0
# A rank whose peer is gone can wait in a collective until torch's default timeout of 30 minutes.
OLD_RANKS_PATIENCE = 2400.0
# The driver and the kernel free a dead job's GPUs and port within seconds. What is held for longer is somebody else's.
RESOURCES_PATIENCE = 300.0
# A driver that is not persistent takes seconds to answer.
GPU_PATIENCE = 30.0
# An idle GPU shows up to this share of its memory as used.
IDLE_GPU = 0.05
# Memory that lasted this long was enough for the job, even where no gauge shows how it filled.
SLOW_LEAK = 600.0

# Checkpoints of up to this size in all are copied, if they take no more than this share of the free disk.
LARGEST_COPY = 8192 * MIB
COPY_SHARE = 0.2
# With this long between a job's first step and its first save, there is time to see that it started over and end it.
TIME_TO_END_IT = 30.0
# So many of a new attempt's losses decide whether it started over.
LOSSES_COMPARED = 5
# A loss has fallen clearly if it lost this share, and is back at its start if it is within this share of the fall.
CLEAR_FALL = 0.3
BACK_AT_THE_START = 0.2

# A login over ssh and a slow GPU driver together take no longer.
SURVEY_PATIENCE = 90.0
# A host that ssh cannot reach is tried for this long, which outlasts a switch's restart.
UNREACHABLE_PATIENCE = 60.0
# Another host's dstui may have a longer pause and wait for its GPUs. Then it may have to copy checkpoints.
OTHER_HOST_PATIENCE = {"ready": LONGEST_PAUSE + RESOURCES_PATIENCE + 60, "plan": 600.0}

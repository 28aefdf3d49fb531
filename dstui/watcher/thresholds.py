"""These are the numbers by which the watcher decides. Times are in seconds.

docs/watching.md tells users many of them, so it changes with this file.
"""

# The watcher's own pace

# It looks this often, which costs little and is still far more often than any default limit needs.
LONGEST_PAUSE = 2.0
# It looks this often while a job starts or ends, since dstui may be waiting to leave.
SHORTEST_PAUSE = 0.25
# A resumed job that starts over must be ended before its first save.
PAUSE_UNTIL_THE_COURSE_IS_KNOWN = 0.1
# A job counts as starting for this long.
STARTING = 20
# A short --hang-after is divided into this many looks, so that the hang is not noticed late.
LOOKS_PER_HANG_LIMIT = 20
# A look that is this late means that the watcher was suspended, and the job with it. That time does not count.
HELD_UP = 1.0
# With more bytes than this unread, the watcher is reading the log's past, which is no progress of now.
BACKLOG_BYTES = 4 << 20
# A step may have been printed this long before the look that finds it.
STEP_SEEN_LATE = 1.5 * LONGEST_PAUSE
# The recorder looks at a log up to this long after a program's last line.
LINE_SEEN_LATE = 0.5
# A look that keeps failing prints only so many tracebacks, or it would fill the disk.
MOST_TRACEBACKS = 20

# How often it diagnoses, which costs more than a look

# A job that has settled into training changes slowly.
DIAGNOSIS_PAUSE = 10.0
# A job that has failed, or has shown fewer than EARLY_STEPS steps, changes quickly.
SHORT_DIAGNOSIS_PAUSE = 2.0
EARLY_STEPS = 50
# The pause is this many times what the last diagnosis took, which holds its cost to half a percent of a core.
PAUSE_PER_DIAGNOSIS_TIME = 200
# However costly it is, the status must not get older than this.
LONGEST_DIAGNOSIS_PAUSE = 60
# Just after a failure, other hosts may be about to say more.
LONGEST_PAUSE_AFTER_FAILURE = 3

# The time without progress that is a hang, where --hang-after is not given

# Even a job with quick steps pauses now and then, for its data or its disk.
SHORTEST_HANG = 120.0
# A job with slow steps gets this many of its usual gaps between two steps.
USUAL_GAPS = 10
# A pause that ended well will come again, so the job gets this many times the longest.
LONGEST_GAPS = 3
# The usual gap is the median of the latest gaps. With fewer than three, one odd gap would decide it.
GAPS_KEPT = 200
FEWEST_GAPS = 3
# A save or an evaluation may take this long, and so may a step of a job whose pace is not known.
SLOW_WORK = 1800.0
# Without stacks, nothing tells slow work from a hang.
SHORTEST_HANG_WITHOUT_STACKS = 3 * SHORTEST_HANG

# Slow work, where --hang-after is given

# The option is meant for steps, so a save or an evaluation gets this many times as long, and never less than the floor.
SLOW_WORK_FACTOR = 10
SLOW_WORK_FLOOR = 600

# Output that comes in blocks

# So many bytes and steps at once, after so long a silence, were held in a buffer. Buffers hold 4 KiB or more.
BLOCK_BYTES = 4000
BLOCK_STEPS = 10
BLOCK_SILENCE = 1

# Taking stacks

# Two sets of stacks this far apart tell ranks that stand from ranks that move.
STACKS_APART = 5
# Ranks that move, or that may still be starting, are left alone for this long, since taking stacks is costly.
STACKS_REST = 30

# A job without a first step. It only gets a warning, since it may print no progress that dstui knows.

# Loading a model or compiling can be silent for minutes.
SILENT_START = 600.0
# A known hang can be told much sooner, so stacks are taken after this much silence.
SILENT_UNTIL_THE_FIRST_LOOK = 30.0
# NCCL connects its ranks in their first collective, which takes this long at most on a sound cluster.
TIME_TO_CONNECT = 120.0
# Preparing data can print for much longer.
LONG_START = 3600.0

# Warnings

# One that was cleared stays away this long, unless it is urgent, so that a value near its limit does not nag.
WARNING_REST = 600
# So many bad losses are worth a second warning soon after the first.
LASTING_BAD_LOSSES = 3
# One good loss may stand between bad ones, so it takes this many to clear the warning.
RECOVERED_LOSSES = 5
# The notification of a NaN loss waits for the next losses: until one is this much overdue, and for so long at most.
LOSS_OVERDUE = 3
LONGEST_HOLD = 600
# This loss scale is two halvings above the floor of 1, at which DeepSpeed ends the job.
LOW_LOSS_SCALE = 4
# A scale goes up and down by factors of two, so it must get well clear of the low mark.
RECOVERED_LOSS_SCALE = 64
# The pace is taken over stretches of at least this long, since a step's time is known only to the nearest look.
PACE_STRETCH = 5.0
# Two minutes or more of stretches are compared with one minute to one hour of those before.
RECENT_STRETCHES = 24
FEWEST_EARLIER_STRETCHES = 12
STRETCHES_KEPT = 720
# Steps that take this many times as long are no jitter. The warning clears lower, so that it does not come and go.
SLOWER_PACE = 1.4
RECOVERED_PACE = 1.15
# The warning of a drop waits for a profile. That takes longer than its sampling where a host does not answer.
PROFILE_SECONDS = 10.0
LONGEST_WAIT_FOR_A_PROFILE = 40.0

# Collectives

# Counts that are the same after this long stand still. It is the second look that matters: the job is hung already.
RAS_APART = 2.0
# One answer may take this long, in so many tries. Another job's rank or a stopped one may get the first.
RAS_PATIENCE = 8.0
RAS_TRIES = 6
# Torch looks at its pipe once a second, and then has to write.
DUMP_PATIENCE = 6.0
# A job with nothing to ask is done in this time, and its hang is announced in the same look.
QUICK_INQUIRY = 0.5
# The hang is announced after this long in any case, as when a dump lies on a disk that does not answer.
LONGEST_INQUIRY = 35.0

# Patience

# A failure is notified after this long although the job has not ended, since its clean-up may never end.
CLEAN_UP = 20.0
# A retry waits this long for the old ranks to go, since they hold the GPUs and the port.
OLD_RANKS_PATIENCE = 300
# Each try at a notification gets this long, so that a dead server does not hold back the next one.
NOTIFY_TIMEOUT = 10.0
# There is one try after each of these pauses, which outlast a brief outage.
NOTIFY_PAUSES = (0, 1, 4)
# The body of an answer follows its status at once, unless it has no end.
NOTIFY_BODY_TIMEOUT = 2.0
# A server's rate limit is waited out for this long in all. A longer wait would hold back the next notification.
NOTIFY_LONGEST_WAIT = 30.0

"""Every number by which the diagnosis decides stands here with its reason. Times are seconds."""

from dstui.common.words import GIB, MIB

# How exactly the recorder sees things
LINE_SEEN_LATE = 0.5  # from a process's last line to the recorder's look at the log, on a busy machine
LINE_ORDER_ERROR = 0.3  # the usual delay of that look, which blurs the order of two hosts' errors
LAUNCH_EDGE = 1.0  # a launch's lines can be noticed so long before its first rank, or after its end
SAME_LOOK = 0.01  # deaths that one look found together have no order
DIED_TOGETHER = 0.02  # ranks that meet the same fault die this close; a victim takes at least 11 ms and another status
RANK_REPLACED = 0.1  # a rank's successor can be seen this long before its death is
SHORTEST_PACE = 2.0  # the recorder's marks are too coarse to time the steps of a shorter stretch
STEP_SEEN_LATE = 0.1  # the last step before a silent death can be marked this much after it

# How a job ends
SHUTDOWN = 60.0  # a job may take so long to end after a signal, or after its first death
FAULT_AFTER_A_STOP = 1.0  # a segfault that comes later than this is no result of dstui's signal
LAUNCHER_CLEAN_UP = 3.0  # from then on after the first death, a SIGKILL or an abort is only its consequence
GROUP_SIGNAL = 1.0  # a launcher that dies this close to its rank, of the same signal, got it with the whole group
SLOW_DEATH = 60.0  # a very large process takes so long to give its memory back after an OOM kill
OOM_COUNTED_LATE = 1.0  # the kernel's counter is read this long after the death at most
KILL_OF_A_DEAD_RANK = 0.010  # deepspeed passes over a rank that it has reaped within this time
KILL_OF_A_LIVE_RANK = 0.100  # and it waits at least so long for a live one to end

# When an error was not fatal
STEPS_AFTER_AN_ERROR = 3  # fewer can be the other ranks', printed before the launcher notices
LINES_OF_AN_ENDING = 300  # the other ranks' tracebacks and a launcher's report take so many after the first error
LINES_TO_THE_MESSAGE = (
    4  # from a messenger's line to the traceback in it, with blank lines and a line of carets between
)
OLD_ERROR = 120.0  # a rank that raises does not take so long to die
OUTLIVED_ERROR = 30.0  # all ranks were seen to go on for so long after it
OLD_KERNEL_LINE = 86_400.0  # a saved kernel log holds other days too, and its time zone is unknown
MOST_ERRORS = 1_500  # of a flood of errors, so many at each end are weighed

# Which lines and files are of one run
PAUSE_BETWEEN_RUNS = 600.0  # a longer pause between two launches means that a person started the second
STEPS_OF_A_RUN = 8  # fewer after a launcher's last word may be buffered output that came late
TRY_WENT_WELL = 2400.0  # longer than a collective's timeout, so a second try that lasts so long has trained
NODES_START_WITHIN = 120.0  # the nodes of one launch name their logs within this time
LONGEST_RUN = 60 * 86_400.0  # a time without a year that lies further back is the next year's
OLD_FILE = 12 * 3600.0  # longer than any timeout, so a rank that fell silent is not taken for an earlier run

# Several hosts
SILENT_AFTER_A_FAILURE = 8.0  # a host whose peers have failed would have recorded something by then
SILENT_WHILE_RUNNING = 30.0  # a shared file system can hold samples back for almost as long
LONGEST_TIMEOUT = 2 * 3600.0  # the others notice a silent host by then
SILENT_BEFORE_A_SIGNAL = 5.0  # a signal to the whole job silences hosts too, but not so long beforehand
SILENT_AFTER_A_HANG = 3.0  # a hang is dated by the last progress, which a host's last sample can follow
SILENT_AFTER_A_VICTIM = 0.5  # a victim can notice before the host's last sample is written
GROWTH_WHILE_FAILING = 20  # times that a log may grow while a job fails, without any training
HOST_CLEAN_UP = 10.0  # from then on after another host's failure, a bare signal is only its consequence
SIGNAL_AFTER_A_FAILURE = 1.0  # a signal from outside needs only so much: a victim can be ahead of a recorder
CLOCKS_AGREE = 1.0  # two clocks that are known this well can show that hosts failed together
KILLED_AT_ONCE = 2.0  # a scheduler's SIGKILL reaches all hosts within this time
WELL_BEFORE = 10.0  # a lesser failure that came so much earlier casts doubt on the chosen one

# By how long a failure may precede the end in Slurm's account, and still be what Slurm says
SLURM_NODE_FAILURE = 600.0  # Slurm waits some minutes for a node
SLURM_WARNING = 120.0  # it sends SIGTERM ahead of a limit, and notices an OOM kill late
SLURM_AT_ONCE = 3.0

# When a GPU's fault explains a failure
GPU_FAULT_SEEN_LATE = 15.0  # a driver in trouble answers slowly, and waits 6 s for its firmware before it gives up
GPU_FAULT_TO_AN_ERROR = 300.0  # the next CUDA call fails, which a save or a slow loader can put off
STEPS_AFTER_A_GPU_FAULT = 10.0  # steps that are printed later than this show that the job has survived it

# Gauges
READING_BEFORE = 6.0  # the samples that count for the peak at a failure
READING_AFTER = 10.0  # a rank's death comes seconds after its traceback, and has readings of its own
ROOMY = 0.8  # a gauge below this share did not cause the failure
ROOMY_SHM = GIB  # a smaller /dev/shm can refuse a request outright, so its low peak clears nothing
SHM_FULL = 0.95
SHM_HALF_EMPTY = 0.5
SHM_FILLS_UNSEEN = 256 * MIB  # this much can fill and empty again between two readings
MEMORY_NEARLY_FULL = 0.85  # earlyoom and systemd-oomd act from about here
MEMORY_FREEZES_A_HOST = 0.9
MEMORY_AT_THE_LIMIT = 0.9  # pages of programs and dirty ones count as cache, and the kernel cannot drop them all
UNRECORDED_END = 2.0  # a recording that is killed lacks up to one sample's time, and memory can rise faster meanwhile
LOG_AFTER_THE_END = 4096  # bytes that a quiet job may print in that time
DISK_FULL = MIB
GPU_OVERHEAD = 4 * GIB  # a rank's CUDA context and NCCL buffers, which torch does not count, stay below this
GPU_RESERVED = GIB  # the driver keeps less than this for itself
GPU_NEIGHBOUR_NOTABLE = 0.05  # of the GPU
GPU_NEIGHBOUR_LARGE = 0.25
GPU_SELF_LIMITED = 0.9  # a script that allows itself less of the GPU has set a limit of its own
TENSOR_TOO_LARGE = 4  # times the GPU's memory; no batch size explains that
RANK_STANDS_OUT = 1.5  # times the mean memory of the ranks
NOTABLE_PART = 0.1  # of a gauge; a smaller part of it, or a smaller rise, is not mentioned

# Why ranks wait for each other.
FIRST_COLLECTIVES = 10  # a few barriers and checks of shapes come before the weights are sent
BAR_NEARLY_DONE = 98  # percent; shards of unequal length run out within their last batches
LINES_BEFORE_A_STALL = 400  # in which the last bar is looked for

# Whose a checkpoint is
FILE_TIME_EARLY = 0.05  # the kernel stamps files by a coarser clock
FILE_TIME_LATE = 2.0  # a dead rank's last writes reach the file so late
FILE_SERVER_CLOCK = 300.0  # Kerberos lets a server's clock be off by this much
SILENT_SAVE = 600.0  # a save can go on so long after the last line of a log whose end was not recorded
LOG_STAMP_TO_FILE = 900.0  # a log whose last stamp is this near its file's time is no copy, and of this time zone
LOSSES_COMPARED = 3  # one loss of four digits can agree by chance
LOSS_ROUNDING = 6e-4  # as a share of a printed loss, and of 0.1 for a smaller one

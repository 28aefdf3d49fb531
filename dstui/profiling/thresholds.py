"""These are the numbers by which a profile names a bottleneck. All but the counts are shares of the time."""

FEWEST_SAMPLES = 15  # of a rank; with fewer, a share of a half could be a quarter

# A phase that does not train stands out from this share on, if its error leaves at least the second.
LARGE = 0.15
SURELY = 0.08
USUAL_LOADING = 0.03  # a healthy rank's
THROUGHOUT = 0.95  # the profile lies within one stretch of the phase
STARTING = 0.5

# A straggler computes longer than the others by this much, and they wait as much longer.
GAP = 0.15
GAP_IN_ERRORS = 1.4  # each rank is a candidate, so the usual 95% would blame one of many by chance
GAP_WITHOUT_A_PLACE = 0.3  # the scheduler alone makes smaller ones among ranks on CPUs
IDLER_GPU = 0.1  # a rank that waits in NCCL keeps its GPU busy, so the straggler's is the idle one

# Even the rank that waits least must spend this much in collectives. Without a GPU they take the cores that
# compute, and a healthy job with a small model spends up to 85% of its time in them.
COMMUNICATION_WITH_GPUS = 0.3
COMMUNICATION_ON_CPUS = 0.9
WORTH_A_NOTE = 0.3

# A rank waits for a core this long. The first holds where the job's own limits explain it. Two ranks on two cores
# wait for up to a quarter of the time, because gloo's threads want cores too.
CROWDED_BY_ITSELF = 0.25
CROWDED_BY_OTHERS = 0.5
THROTTLED = 0.25  # of a cgroup's periods
TOO_MANY_THREADS = 1.5  # busy ones for each core
FILLS_ITS_CORES = 0.8  # with less, other processes have the rest
OUTWEIGHS = 2.5  # every phase includes its wait for a core, so that wait comes first only if it is this much larger

BUSY_WORKERS = 0.6  # with less, more workers would only wait too
ON_DISK = 0.2
SAMPLERS_START = 1.0  # seconds that py-spy may need before its first sample

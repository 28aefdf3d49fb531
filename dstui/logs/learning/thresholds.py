"""These are the numbers by which a run is called dead. A report is the numbers that a job gives for one step.

docs/watching.md tells users many of them, so it changes with this file.
"""

# How long a sign must last

# One bad batch gives one NaN loss. Weights that are NaN give nothing else.
NAN_REPORTS = 5
# A loss scale halves at each overflow, so ten in a row have cut it to a thousandth and not helped.
BAD_REPORTS = 10
# At the start fp16 searches for its scale, from as high as 2**32 and with a few steps of hysteresis.
SCALE_SEARCH = 40
# That search shows within the first reports.
FIRST_REPORTS = 3
# A job that reports rarely is judged by fewer reports, if they span so many steps.
FEWEST_REPORTS = 3
LONG_SPAN = 100
# One good report may stand between bad ones.
RECOVERED_REPORTS = 5
# Ranks print a step up to this many steps late. A count that goes back further, or by half, is another training's.
LATE_STEPS = 20
# Of the steps between two reports, this share must have been skipped. A sound run skips one in hundreds.
SKIPPED_SHARE = 0.8

# The loss before

# Its level is the median of so many reports, which a few spikes do not move.
LOSSES_KEPT = 30
# With fewer, neither the level nor the noise is known.
FEWEST_LOSSES = 5

# A loss of 0

# From below this level, a loss that is printed with two decimals or more can round to 0.
NEARLY_ZERO = 0.05

# A frozen loss

# Batches differ, so a loss that moved by several units of its last digit does not repeat this often by chance.
FROZEN_REPORTS = 20
MOVING_UNITS = 5
# One that never moved needs more reports and more digits, as nothing shows its noise.
NEVER_MOVED_REPORTS = 50
NEVER_MOVED_DIGITS = 4
# A preference loss starts at ln 2, and leaves it slowly under a small learning rate.
PREFERENCE_START = 300

# A jump

# The loss must pass all three marks, so that neither a small loss nor a noisy one jumps by chance.
JUMP_FACTOR = 1.8
JUMP_HEIGHT = 0.5
JUMP_DEVIATIONS = 4
# A spike is over, or on its way down, within this many reports and LONG_SPAN steps.
JUMP_REPORTS = 30
# A job that reports rarely needs BAD_REPORTS over this many steps.
JUMP_SPAN = 500
# A loss is on its way down if it has lost this share of the jump's height within the last reports.
FALLING_SHARE = 0.05
# No spike that heals is this many times the level before, and above that number too.
EXPLOSION = 100

# A bar

# A bar repeats its loss until the next is logged. That interval is known after so many changes.
BAR_CHANGES = 3

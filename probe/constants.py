"""The words of the tables, the usual sizes of experiments, and the thesis's DQN settings."""

ENCODER_KIND = "representation"  # the `kind` of a run that is no baseline
UNTRAINED, RAW, RANDOM_POLICY, SCRATCH = BASELINES = ("untrained", "raw", "random-policy", "scratch")
FROZEN, FINE_TUNED = "frozen", "fine-tuned"
WHITENED, SPARSE, WITH_RAW = CHANGES = ("whitened", "sparse", "with-raw")  # of an encoder's features
MAZE, MAZE_LEARNER, RAINBOW = "maze", "maze-dqn", "rainbow"
CLONE = "clone"

GAMMA = 0.99
BATCH = 32
REPLAY_CAPACITY = 100_000
TARGET_PERIOD = 64
EPSILON = 0.1
ANNEALING_STEPS = 100_000  # over which ε falls from 1, in transfer with a linear head
RECENT_EPISODES = 100  # the return is the share of these that reached the goal
LOG_PERIOD = 10_000
TRAINING_STEPS = 300_000
TRANSFER_STEPS = 100_000
COMPARING_STEPS = 40_000  # outside the maze
LAYOUT_SET_STEPS = 200_000  # for DQN on a table of several MiniGrid layouts
COMPARING_SAC_STEPS = 10_000
CLONING_UPDATES = 10_000  # at most
PLAYED_EPISODES = 32  # by a head that has learned
COMPARING_MINUTES = 5
OFFLINE_TRANSITIONS = 5000
VISION_TRANSITIONS = 750  # in an offline ranking with a pretrained vision model
MAX_STEPS = 100_000_000
COLLECTING_EPSILON = 0.05  # a policy's share of random actions, when it collects transitions
AUTHORS_LINEAR = (
    "linear-authors"  # a linear head, under the settings in the configuration files of the thesis
)
TRANSFER_HEADS = ("nonlinear", "linear", AUTHORS_LINEAR)
HIDDEN = 64  # units in each of a head's two hidden layers
NARROW = 128  # features; up to here the thesis's step sizes for 32 apply, and beyond it those for 640

# Each step takes one row of 32-bit random draws. These are its columns.
EXPLORE_DRAW, ACTION_DRAW, START_DRAW, OUTCOME_DRAW, FIRST_BATCH_DRAW = range(5)
DRAWS_PER_STEP = FIRST_BATCH_DRAW + BATCH

# An observation is `state + states × shift`, where shift 0 leaves the state's image where it is.
MAX_SHIFT = 4
SHIFT_SIDE = 2 * MAX_SHIFT + 1

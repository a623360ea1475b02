"""The numbers, names and messages that all stores share. The Lua scripts get each as a constant."""

from forj.core.errors import ConfigError

# The most jobs that one call takes, returns or moves, so that no call holds a store for long.
CHUNK_SIZE = 1_000
PAGE_SIZE = 200  # for a reader that goes on to fetch their payloads
PAGE_BYTES = 4 * 2**20  # a page ends early once its parts come to this

# Jobs wait in the order of their dispatch, but a retried or delayed one became ready later than
# that. So the search for the longest wait reads this many at the head of a priority; and unless the
# last was dispatched after the earliest of them became ready, it reads on, up to CHUNK_SIZE.
WAIT_SAMPLE = 20

# A claim that meets a blocked job goes on in pages of this many, since more are likely to follow.
PARKING_PAGE = 100

# When a job ends, it usually wakes one waiter. If its limit has been raised, there is more room
# than that, and it wakes up to this many.
MOST_WOKEN = 16

# A job keeps the limit that it was dispatched with. When a job is stored or ends, and finds a
# waiter with a different limit, the newer job's limit is recorded for this long, and applies to all
# jobs that are as old or older.
REVISION_TTL = 3_600_000

# A turn is one job. But each lane that a claim touches has its own pages, or keys, to write. So
# in a fast path, a claim of LARGE_CLAIM jobs or more is shared between only FEWEST_LANES lanes.
# A worker whose jobs are quick lets one lane fill it, since its next claim is a moment away.
# Redis makes each turn LARGE_CLAIM / lanes jobs long, so there a larger claim has more lanes.
LARGE_CLAIM = 16
FEWEST_LANES = 4

# How long a debounced key remembers its latest dispatch, beyond its quiet time and its `expires`.
LATEST_TTL = 3_600_000
ID_TIME_LENGTH = 12  # an id that forj has made starts with the producer's time, in hex

TURN_TTL = 3_600_000  # how long a shared limit remembers which tenant it woke last

# A job that kills its process takes its neighbours' leases with it, so a count cannot tell which
# one is guilty. After two losses each is a suspect, which a process runs only one at a time.
SUSPECT_AFTER_LOSSES = 2
FAIL_AFTER_LOSSES = 4

LOST_ERROR = (
    "the worker stopped answering while it ran this job: it was killed, crashed or lost the store"
)
EXPIRED_ERROR = "it was not acknowledged within its visibility timeout"
KILLER_ERROR = (
    f"{FAIL_AFTER_LOSSES} workers in a row died or stopped answering while they ran this job; "
    "it probably kills its process, by running out of memory or crashing in C code"
)
UNKNOWN_CONTROL_ERROR = (
    "the job has a kind of limit or control that this forj does not know; upgrade forj-jobs"
)
EXPIRY_ERROR = "it expired before a worker could start it"

# The stored controls of a job whose only one is that a chain or a batch waits for it.
ONLY_CONTINUES = "relay=0"

PAUSED = "paused"  # the key of the entry that keeps a queue's jobs from being claimed
PAUSED_TENANTS = "paused tenants"  # an entry with their `TenantPause` keys, and spaces between them
REMINDER = "remind "  # followed by an entry's key, the name of a `Reminder`

LISTED = "listed/"  # the start of the keys that `KeyValueStore.scan` finds; they take no ttl
# The start of the key of a schedule that was set at run time. Such an entry always has a reminder,
# which goes when the entry does, and which a store that has lost it makes again.
SCHEDULE = f"{LISTED}schedule/"
WAKE_WITHIN = (
    5_000  # a reminder that is due this soon wakes the workers, whose poll may be too late
)

# The start of a reminder's key, with no entry: a workflow is about to fail of its steps' failures.
# The attempt's token, a space and the workflow's id follow.
FAILING = "failing/"
FAILURE_CHECK = 1_000  # how soon it is due, and due again while the workflow runs

# The start of the key of an entry which says that a chain's or a batch's next job has been sent.
# Once nobody should send that job again, the entry stays for SENT_MARK_TTL, in case a worker froze
# just before it sent its own copy. A store that is full removes it sooner.
SENT_MARK = "sent/"
SENT_MARK_TTL = 600_000

# A suspended job is delayed, and its token is this and the journal's length that it waits for.
SUSPENDED = "until "
CALL = "call/"  # the start of the keys of the journal entries that a `Cancellation` carries
CANCELLATION = "cancellation:"  # the start of the name of one
FEWEST_READ = 16  # entries for each job, when many journals are read at once

# These physical names are for messages: "mq:<app>:<queue>", and "#<group>" after it for each group.
MESSAGES = "mq:"


def home_of(queue: str) -> str:
    """Queues with one home are kept together, so that one call can change them all."""
    return queue.partition("#")[0] if queue.startswith(MESSAGES) else queue


def unknown_control(key: str) -> ConfigError:
    return ConfigError(f"nothing was stored: {UNKNOWN_CONTROL_ERROR} ({key})")

/* The causes to which the dissector attributes a pipe's time, and the total time for each. */
#pragma once

#include "pipe/info.h"

/*
 * An unfinished pipe always has exactly one. A sender reports five of them as `enum wait_reason`;
 * the others can only be inferred. The order is that of the JSON members and the plot's legend.
 */
enum wait_cause {
	WAIT_SOURCE,  /* the sender has credit, but no data */
	WAIT_JOIN,    /* for receivers to join */
	WAIT_SINK,    /* for flow control credit, which a sink grants as it consumes data */
	WAIT_NETWORK, /* data is in flight, or queued for sending */
	WAIT_PEER,    /* the receiver neither reads nor responds */
	WAIT_RESUME,  /* for a lost link to be reconnected */
	WAIT_REPAIR,  /* for lost datagrams to be repaired */
	WAIT_RESULT,
	WAIT_NONE, /* the pipe is finished; also the number of causes */
};

struct wait_stats {
	uint64_t duration_ns[WAIT_NONE];
};

enum wait_cause wait_cause_from_reason(enum wait_reason wait_reason);

/* Returns the name in vpipe-dump(1), or nullptr for WAIT_NONE. */
const char *wait_cause_get_name(enum wait_cause cause);

/*
 * Returns the cause with the most time in `wait_stats` since `baseline`, which may be nullptr.
 * Returns WAIT_NONE if there is no such time.
 */
enum wait_cause wait_stats_find_longest(const struct wait_stats *wait_stats,
					const struct wait_stats *baseline);

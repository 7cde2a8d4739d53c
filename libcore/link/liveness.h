/*
 * Detects that a connection of a link is dead or makes no progress: the read and write timeouts,
 * the interval of the heartbeats that prevent them at the peer, and what each connection has
 * delivered.
 */
#pragma once

#include "base/stop_detector.h"
#include "link/sequencer.h"

enum connection_activity {
	ACTIVITY_NONE,     /* the handshake was not completed */
	ACTIVITY_STALLED,  /* frames were in transit, and none arrived */
	ACTIVITY_IDLE,     /* no frame was in transit */
	ACTIVITY_PROGRESS, /* a frame was received or acknowledged */
};

struct liveness {
	enum connection_activity activity; /* of the latest connection */
	uint64_t progress_ns;    /* when a sequenced frame was last received or acknowledged */
	bool peer_shares_stderr; /* as in the PREFACE of the latest connection */

	/* Private. */
	const struct sequencer *sequencer;
	uint64_t up_since_ns;           /* NEVER unless the link is up */
	uint64_t delivered_frame_count; /* received or acknowledged, at the last update */
	struct stop_detector stop_detector;
};

void liveness_init(struct liveness *liveness, const struct sequencer *sequencer);

/* Starts on a new primary `connection`. */
void liveness_attach_connection(struct liveness *liveness, const struct connection *connection);

/* Its handshake is complete. That alone is progress only if the link has never been up. */
void liveness_mark_up(struct liveness *liveness, bool is_first);

/* Updates `activity` and `progress_ns`, while the link is up. */
void liveness_record_activity(struct liveness *liveness);

/* The connection of a link that was up is lost. Gives `activity` its final value. */
void liveness_mark_down(struct liveness *liveness);

/* Must follow a sequencer_reset() after which the link continues with a new peer. */
void liveness_reset_frame_count(struct liveness *liveness);

/*
 * Restarts the timeouts if this process was stopped, and fails the primary connection if the peer
 * has meanwhile dropped it. Each run of the link's task must call it before it sends a heartbeat.
 */
void liveness_detect_local_stop(struct liveness *liveness);

/* Sets the error of `connection` if it has timed out, and otherwise the link's timer. */
void liveness_enforce_timeouts(const struct liveness *liveness, struct connection *connection);

/* Returns the longest time for which the link may send nothing, or NEVER. */
uint64_t liveness_get_heartbeat_interval_ns(const struct liveness *liveness);

/* Whether the peer of a two-way link that is up has missed a heartbeat. */
bool liveness_is_heartbeat_overdue(const struct liveness *liveness);
